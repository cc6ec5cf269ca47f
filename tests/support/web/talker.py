"""A tiny seeded chat model as a repository, onnxruntime's answers from it, and the steps of a chat in a page."""

import json
import string

import onnx
from tokenizers import Tokenizer, decoders, models

from tests.generation.decoders import LLAMA, greedy
from tests.support.llama import decoder, seeded_weights

CONTEXT = 3000
# A prompt goes in pieces, so that one small kernel serves each step: SwiftShader takes seconds to compile the others.
IMPORT_FLAGS, BUILD_FLAGS = "--dim batch=1 --dim tokens=1..4", "--gpu-class cpu"
_LETTERS = [*string.ascii_letters, *string.digits, *"<>/=!?.,:;'()[]{}+-*&%$#@^~_|`\" \n"]
_TOKENS = [*_LETTERS, "<user>", "<assistant>", "<end>"]
_TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def _model():
    config = LLAMA | {"vocab_size": len(_TOKENS), "max_position_embeddings": CONTEXT}
    weights = seeded_weights(config, deviation=0.5)
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"][::-1].copy()
    weights["lm_head.weight"][len(_LETTERS) :] = 0  # so it never ends an answer
    return decoder(config, weights)


def _tokenizer():
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(_TOKENS)}, []))
    tokenizer.add_special_tokens(_TOKENS[len(_LETTERS) :])
    tokenizer.decoder = decoders.Fuse()
    return tokenizer


def write_repository(folder):
    folder.mkdir()
    onnx.save(_model(), folder / "model.onnx")
    _tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))
    (folder / "chat_template.jinja").write_text(_TEMPLATE)
    (folder / "config.json").write_text(json.dumps({"eos_token_id": len(_TOKENS) - 1}))
    return folder


def _continuation(text, count):
    return "".join(_TOKENS[token] for token in greedy(_model(), _tokenizer().encode(text).ids, count))


def answer(*turns, count):
    """To messages that alternate between the user's and the model's."""
    text = "".join(f"<{('user', 'assistant')[n % 2]}>{turn}<end>" for n, turn in enumerate(turns))
    return _continuation(f"{text}<assistant>", count)


def send(page, message, most):
    page.fill("[name=temperature]", "0")
    page.fill("[name=most]", str(most))
    page.fill("[name=message]", message)
    page.click("[name=send]")


def ask(page, message, most):
    """The last answer on the page, once this one has ended."""
    send(page, message, most)
    page.locator("[name=send]").wait_for()
    return (page.locator(".assistant p").all_text_contents() or [None])[-1]
