"""Published models, quantised by their authors or by `import`, on English."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.support import reference_outputs
from webgpu_compile.compiler import compile_model
from webgpu_compile.runtime import load

pytestmark = pytest.mark.models

MINILM = "Xenova/all-MiniLM-L6-v2"
FLOAT32_BYTES = 22_565_376 * 4  # its parameters
SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "A man is playing a guitar on stage while the crowd sings along.",
    "Interest rates rose sharply in the third quarter.",
    "How do I bake sourdough bread at home?",
]


@pytest.mark.parametrize("file, keywords, share, least", [
    ("model_quantized.onnx", {}, 0.26, 0.99),
    ("model.onnx", {"precision": "f16"}, 0.52, 0.9999),
    ("model.onnx", {"quantize": "q8"}, 0.30, 0.999),
    ("model.onnx", {"quantize": "q4"}, 0.20, 0.95),
], ids=["published", "f16", "q8", "q4"])  # fmt: skip
def test_minilm(file, keywords, share, least, tmp_path):
    path = hf_hub_download(MINILM, f"onnx/{file}")
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    compile_model(path, tmp_path / "dist", db=tmp_path / "tuning.jsonl", **keywords)
    model, cosines = load(tmp_path / "dist"), []
    for sentence in SENTENCES:
        ids = np.int64([tokenizer.encode(sentence).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        ours, theirs = (
            np.float64(each["last_hidden_state"][0]) for each in (model.run(inputs), reference_outputs(path, inputs))
        )
        cosines.extend((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1))
    model.close()
    size = sum(shard.stat().st_size for shard in (tmp_path / "dist").glob("params_shard_*"))
    print(f"{size:,} bytes, {size / FLOAT32_BYTES:.1%} of float32; mean cosine {np.mean(cosines):.7f}")
    assert size <= share * FLOAT32_BYTES
    assert np.mean(cosines) >= least
