"""examples/chat, built by its Makefile, in real Chromium. tests/devices/test_serve_chat.py has more of its controls."""

import json

import pytest
from playwright.sync_api import expect

from tests.examples.building import AWKWARD_NAME, copy_example, make
from tests.examples.failures import check_failures_to_start
from tests.support.web import talker
from tests.support.web.screens import PHONE, look
from tests.support.web.talker import answer, ask

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_page_follows_onnxruntime_to_the_end_of_the_context(tmp_path, page, site):
    source = talker.write_repository(tmp_path / f"{AWKWARD_NAME} as ONNX")
    (source / "generation_config.json").write_text(json.dumps({"context_length": 40}))
    flags = f"IMPORT_FLAGS={talker.IMPORT_FLAGS}", f"BUILD_FLAGS={talker.BUILD_FLAGS}"
    dist = make(copy_example("chat", tmp_path), f"ONNX={source}", *flags) / "dist"
    page.set_viewport_size(PHONE)
    page.goto(site.url(dist) + "index.html")
    first = ask(page, "Why?", 5)
    assert first == answer("Why?", count=5)

    assert ask(page, "x" * 38, 5) == first
    assert page.text_content(".trouble strong").endswith("too long: it takes 41 tokens, and the model holds 40")
    expect(page.locator(".trouble")).to_be_in_viewport(ratio=1)
    look(page, "chat-too-long")
    assert ask(page, "So?", 5) == answer("Why?", first, "So?", count=5)
    assert ask(page, "y" * 30, 100) == answer("y" * 30, count=8)
    assert page.locator("small").last.text_content().endswith("were left out · cut short, since the context is full")
    check_failures_to_start(page, site, dist, "chat_template.jinja")


@pytest.mark.models
def test_the_builders_model_answers_as_transformers_does(tmp_path, page, site):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    dist = make(copy_example("chat", tmp_path)) / "dist"
    tokenizer, question = AutoTokenizer.from_pretrained(SMOLLM), "Why is the sky blue?"
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    reference = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype="float32")
    tokens = reference.generate(**prompt, max_new_tokens=16, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    page.set_default_timeout(600_000)
    page.goto(site.url(dist) + "index.html")
    assert ask(page, question, 16) == tokenizer.decode(tokens, skip_special_tokens=True)
