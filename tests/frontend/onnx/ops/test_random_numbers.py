"""Random operators have no reference draws, so they are held to their distributions."""

import math

import numpy as np
import pytest

from tests.support import compiled, model_from_text, one_node_model
from webgpu_compile.runtime import InputError

COUNT = 100_000
KOLMOGOROV_LIMIT = 1.95 / math.sqrt(COUNT)  # the critical value at a level of 0.001


def _run(model, **inputs):
    with compiled(model) as loaded:
        return loaded.run(inputs)


@pytest.mark.parametrize(
    ("op", "attributes", "distribution"),
    [
        ("RandomUniformLike", {"low": -1.0, "high": 3.0}, lambda x: (x + 1) / 4),
        ("RandomNormalLike", {"mean": 2.0, "scale": 3.0}, lambda x: (1 + math.erf((x - 2) / 3 / math.sqrt(2))) / 2),
    ],
)
def test_draws_follow_their_distribution_and_are_independent(op, attributes, distribution):
    y = _run(one_node_model(op, [("n",)], seed=7.0, **attributes), x=np.zeros(COUNT, "float32"))["y"]
    quantiles = np.array([distribution(each) for each in np.sort(y)])
    assert np.abs(quantiles - np.arange(COUNT) / COUNT).max() < KOLMOGOROV_LIMIT
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 4 / math.sqrt(COUNT)


def test_only_equal_seeds_draw_alike():
    outputs = _run(
        model_from_text("""() => (a, b, c, d, e) {
            a = RandomNormal<shape=[100], seed=1.0>()
            b = RandomNormal<shape=[100], seed=1.0>()
            c = RandomNormal<shape=[100], seed=2.0>()
            d = RandomNormal<shape=[100]>()
            e = RandomNormal<shape=[100]>()
        }""")
    )
    np.testing.assert_array_equal(outputs["a"], outputs["b"])
    assert np.unique([outputs[name] for name in "acde"]).size == 400


@pytest.mark.parametrize("turns", [3, 20])
def test_each_turn_of_a_loop_draws_anew(turns):
    text = """() => (float[n,4] y) {
        y = Loop<body = turn (int64 i, bool going) => (bool next, float[4] row) {
            next = Identity(going)
            row = RandomUniform<shape=[4], seed=1.0>()
        }>(turns, start)
    }"""
    assert np.unique(_run(model_from_text(text, turns=np.array(turns), start=np.array(True)))["y"]).size == 4 * turns


def _assert_frequencies(counts, chances):
    assert (np.abs(counts - COUNT * chances) <= 4 * np.sqrt(COUNT * chances * (1 - chances))).all()


def test_multinomial_draws_by_the_softmax_of_its_input():
    chances = np.array([[0.0, 0.2, 0.0, 0.8, 0.0], [0.5, 0.1, 0.15, 0.05, 0.2]])
    with np.errstate(divide="ignore"):
        x = np.log(chances * 3).astype("float32")
    y = _run(one_node_model("Multinomial", [x], sample_size=COUNT, seed=3.0), x=x)["y"]
    _assert_frequencies(np.array([np.bincount(each, minlength=5) for each in y]), chances)


def test_bernoulli_draws_ones_by_its_input():
    chances = np.array([0.0, 0.1, 0.7, 1.0])
    x = np.tile(chances, (COUNT, 1)).astype("float32")
    _assert_frequencies(_run(one_node_model("Bernoulli", [x], seed=5.0), x=x)["y"].sum(0), chances)


def test_runs_draw_afresh_unless_they_are_given_a_seed():
    text = """(float[n] seed) => (fresh, fixed) {
        fresh = RandomUniformLike(seed)
        fixed = RandomUniformLike<seed=1.0>(seed)
    }"""
    inputs = {"seed": np.zeros(COUNT, "float32")}  # the name is the model's own
    with compiled(model_from_text(text)) as model:
        runs = [model.run(inputs, seed=seed) for seed in (None, None, 0, 1, 2**32 - 1, 0)]
        for bad in (-1, 2**32, 0.5):
            with pytest.raises(InputError, match="not a whole number"):
                model.run(inputs, seed=bad)
        with pytest.raises(InputError, match="given twice"):
            model.run(inputs | {"seed_": 1}, seed=1)
    assert all(np.array_equal(each["fixed"], runs[0]["fixed"]) for each in runs)
    np.testing.assert_array_equal(runs[2]["fresh"], runs[5]["fresh"])
    correlations = np.corrcoef([each["fresh"] for each in runs[:5]]) - np.eye(5)
    assert np.abs(correlations).max() < 6 / math.sqrt(COUNT)


def test_the_sampler_shares_the_seed():
    with compiled(model_from_text("() => (y) { y = RandomNormal<shape=[50,9]>() }"), sample="y") as model:
        settings = {"temperature": 1, "top_k": 0, "top_p": 1}
        tokens = model.run(settings, seed=3)["token"]
        np.testing.assert_array_equal(tokens, model.run(settings | {"seed": 3})["token"])
        assert not np.array_equal(tokens, model.run(settings)["token"])
