"""Rank sentences by how near their meaning is to a query: python rank.py [QUERY SENTENCE...]"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from webgpu_compile.runtime import load

QUERY = "How can I make my program run faster?"
SENTENCES = [
    "The cat slept on the warm windowsill.",
    "Profile the code first, then optimise its slowest loop.",
    "Knead the dough and let it rise for an hour.",
    "A graphics card speeds up large matrix products.",
    "She ran the marathon in under four hours.",
]


def embed(texts: list[str]) -> np.ndarray:
    """A unit vector a text: the mean of its tokens' embeddings."""
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(texts)
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])

    model = load("dist")
    outputs = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})

    sums = (outputs["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    query, *sentences = sys.argv[1:] or [QUERY, *SENTENCES]
    vectors = embed([query, *sentences])
    print(query)
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], sentences, strict=True), reverse=True):
        print(f"{score:6.2f}  {sentence}")
