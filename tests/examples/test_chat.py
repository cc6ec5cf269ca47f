"""examples/chat, built by its Makefile, in the terminal and in real Chromium."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from examples.chat.chat import END, SYSTEM, Conversation
from examples.chat.export import model_file, seeded_weights
from tests.examples.building import copy_example, make
from tests.support.reference import reference_outputs
from webgpu_compile.runtime import load

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = f"{SYSTEM}{END}\n<|im_start|>user\nWhy is the sky blue?{END}\n<|im_start|>assistant\n"


def build(folder, model):
    example = make(copy_example("chat", folder), f"MODEL={model}")
    return example, Tokenizer.from_file(str(example / "dist/tokenizer.json"))


def test_the_terminal_and_the_page_follow_onnxruntime(tmp_path, page, site):
    config = json.loads(model_file(SMOLLM, "config.json").read_text())
    config |= {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(seeded_weights(config, deviation=0.5), tmp_path / "model.safetensors")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(model_file(SMOLLM, name), tmp_path / name)
    example, tokenizer = build(tmp_path, tmp_path)

    ids = tokenizer.encode(PROMPT).ids
    empty = dict.fromkeys(["past.0.key", "past.0.value"], np.zeros((1, 1, 0, 16), "float32"))
    for _ in range(5):
        feed = {"input_ids": [ids], "attention_mask": np.ones((1, len(ids)), "int64"), **empty}
        ids.append(int(reference_outputs(example / "model.onnx", feed)["logits"].argmax()))
    expected = tokenizer.decode(ids[-5:])

    command = [sys.executable, example / "chat.py", "--temperature", "0", "--most-tokens", "5"]
    assert subprocess.check_output(command, input="Why is the sky blue?\n", text=True) == expected + "\n"

    page.goto(site.url(example / "dist") + "index.html")
    page.fill("[name=temperature]", "0")
    page.fill("[name=most]", "5")
    for _ in range(2):  # a new chat forgets the first
        page.fill("[name=message]", "Why is the sky blue?")
        page.click("#send")
        page.locator("#send:enabled").wait_for()
        assert page.text_content(".assistant") == expected
        page.click("#restart")
        page.locator(".assistant").wait_for(state="detached")


@pytest.mark.models
def test_the_first_32_greedy_tokens_are_those_of_transformers(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    example, tokenizer = build(tmp_path, SMOLLM)
    ids = tokenizer.encode(PROMPT).ids
    reference = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    expected = reference.generate(torch.tensor([ids]), max_new_tokens=32, do_sample=False)[0, len(ids) :].tolist()
    with load(example / "dist/model") as model:
        conversation = Conversation(model, tokenizer, temperature=0, top_k=0, top_p=1, seed=0)
        tokens = [conversation.feed(ids)]
        tokens += (conversation.feed(tokens[-1:]) for _ in range(31))
    assert tokens == expected
