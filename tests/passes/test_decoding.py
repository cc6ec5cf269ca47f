"""Caches as state, and sampling on the GPU."""

import numpy as np
import pytest

from tests.support import compiled, model_from_text, random_array
from tests.support.limits import small_bundle
from tests.support.llama import decoder, seeded_weights
from tests.support.reference import assert_close, reference_outputs
from tests.support.web import bundles
from webgpu_compile.compiler import compile_model
from webgpu_compile.runtime import InputError, ModelError, load
from webgpu_compile.runtime.device import Device

CONFIG = {
    "model_type": "llama", "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4, "vocab_size": 101,
    "num_key_value_heads": 2, "num_hidden_layers": 2, "rope_theta": 1e4, "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5, "tie_word_embeddings": True,
}  # fmt: skip
SHORT = {"dims": {"batch": (1, 2), "tokens": (1, 5)}, "gpu_classes": "phone"}  # few shaders, which the tests share


@pytest.fixture(scope="module")
def llama():
    return decoder(CONFIG, seeded_weights(CONFIG, deviation=0.2))


def logits_without_cache(llama, ids):
    caches = {each.name: np.zeros((len(ids), 2, 0, 16), "float32") for each in llama.graph.input[2:]}
    return reference_outputs(llama, {"input_ids": ids, "attention_mask": np.ones_like(ids), **caches})["logits"]


@pytest.fixture(scope="module")
def with_state(llama):
    return bundles.build(llama, state=True, **SHORT)


def test_a_cache_on_the_gpu_continues_and_resets(llama, with_state, load_anywhere):
    ids = np.random.default_rng(0).integers(0, 101, (2, 12))
    with load_anywhere(with_state) as model:

        def step(start, end, rows=2):
            outputs = model.run({"input_ids": ids[:rows, start:end], "attention_mask": np.ones((rows, end), "int64")})
            assert list(outputs) == ["logits"]
            assert_close(outputs["logits"], logits_without_cache(llama, ids[:rows, :end]), atol=1e-4)

        for start, end in [(0, 3), (3, 4), (4, 5), (5, 6), (6, 11)]:
            step(start, end)
        with pytest.raises(InputError, match="filled for a size of 2, not 1"):
            step(11, 12, rows=1)
        step(11, 12)
        model.reset()
        step(0, 2, rows=1)


def test_a_cache_may_outgrow_a_binding(tmp_path):
    text = """(float[1,4,t,32] x, float[1,4,past,32] k, float[1,4,past,32] v) => (y, keys, values) {
        n = Neg(x) keys = Concat<axis=2>(k, x) values = Concat<axis=2>(v, n) y = Attention(x, keys, values) }"""
    source, x = model_from_text(text, opset=23), random_array((1, 4, 300, 32))  # 128 of them fill a page
    with load(small_bundle(source, tmp_path, state=True, gpu_classes="cpu")) as model:
        for start, end in [(0, 100), (100, 127), (127, 130), (130, 299), (299, 300)]:
            expected = reference_outputs(source, {"x": x[:, :, start:end], "k": x[:, :, :start], "v": -x[:, :, :start]})
            assert_close(model.run({"x": x[:, :, start:end]})["y"], expected["y"])


def test_greedy_decoding_follows_the_reference_and_makes_nothing_new(llama, monkeypatch):
    ids = np.random.default_rng(0).integers(0, 101, (1, 36))
    *pieces, new = np.split(ids, 9, axis=1)
    made, settings = [], {"temperature": 0, "top_k": 0, "top_p": 1, "seed": 0}
    with compiled(llama, state=True, sample="logits", **SHORT) as model:
        for count, piece in enumerate(pieces, 1):
            model.run({"input_ids": piece, "attention_mask": np.ones((1, 4 * count), "int64"), **settings})
        for step in range(9):
            new = model.run({"input_ids": new, "attention_mask": np.ones_like(ids), **settings})["token"]
            assert new.item() == logits_without_cache(llama, ids)[0, -1].argmax()
            ids = np.concatenate([ids, new], 1)
            for name in ("bind_group", "buffer", "pipeline") if step == 2 else ():
                original = getattr(Device, name)
                monkeypatch.setattr(Device, name, lambda *args, n=name, f=original: made.append(n) or f(*args))
    assert made == []


@pytest.fixture(scope="module")
def draw():
    with compiled(model_from_text("(float[n,v] x) => (float[n,v] y) { y = Identity(x) }"), sample="y") as model:

        def run(x, temperature=1.0, top_k=0, top_p=1.0, seed=0):
            return model.run({"x": x, "temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed})[
                "token"
            ]

        yield run


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({}, 6), ({"temperature": 2.0}, 6), ({"top_k": 3}, 3), ({"top_p": 0.6}, 2), ({"top_k": 3, "top_p": 0.85}, 3)],
)
def test_draws_follow_the_distribution(draw, settings, kept):
    chances = np.array([0.05, 0.4, 0.0, 0.12, 0.25, 0.03, 0.15])
    with np.errstate(divide="ignore"):
        logits = np.tile(np.log(chances).astype("float32") + 1.5, (600, 1))
    wanted = np.where(chances >= np.sort(chances)[-kept], chances ** (1 / settings.get("temperature", 1)), 0)
    wanted /= wanted.sum()
    found = np.bincount(draw(logits, **settings).ravel(), minlength=7) / 600
    assert (abs(found - wanted) <= 4 * np.sqrt(wanted * (1 - wanted) / 600)).all()


def test_a_large_vocabulary(draw):
    x = np.random.default_rng(1).standard_normal((8, 5003)).astype("float32")
    x[0, [77, 5002]] = 9
    assert draw(x, temperature=0).ravel().tolist() == x.argmax(1).tolist()
    tokens = draw(x, top_k=5, seed=3)
    assert (np.take_along_axis(x, tokens, 1) >= np.sort(x)[:, -5:-4]).all()
    assert (tokens == draw(x, top_k=5, seed=3)).all()
    assert (tokens != draw(x, top_k=5, seed=4)).any()


@pytest.mark.parametrize(("x", "settings", "cause"), [(0, {"top_p": 0.0}, "top_p must be"), (np.nan, {}, "NaN")])
def test_bad_draws_are_errors(draw, x, settings, cause):
    with pytest.raises(InputError, match=cause):
        draw(np.full((1, 3), x, "float32"), **settings)


@pytest.mark.parametrize(
    ("keywords", "cause"), [({"state": True}, "no input is a cache"), ({"sample": "z"}, "not an output")]
)
def test_refusals(keywords, cause, tmp_path):
    with pytest.raises(ModelError, match=cause):
        compile_model(model_from_text("(float[n,3] x) => (y) { y = Relu(x) }"), tmp_path / "dist", **keywords)
