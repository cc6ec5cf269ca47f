"""Lavapipe ends a thread's loops after 65,535 turns in all. Long axes must be right there, or an error."""

import numpy as np
import pytest

from tests.support import assert_close, compiled, model_from_text, one_node_model, random_array
from webgpu_compile.runtime.errors import Error


def test_reductions_over_a_long_dynamic_axis():
    text = """(float[n,c] x) => (mean, top, where, soft) {
        mean = ReduceMean<keepdims=0>(x, axes)  top = ReduceMax<keepdims=0>(x, axes)
        where = ArgMax<keepdims=0>(x)  soft = Softmax<axis=0>(x) }"""
    with compiled(model_from_text(text, axes=np.int64([0]))) as model:
        for shape in (5, 3), (300_001, 4):
            x = random_array(shape) + 1
            x[-1] = 9
            powers, results = np.exp(x.astype("float64")), model.run({"x": x})
            assert_close(results["mean"], x.mean(0, dtype="float64").astype("float32"))
            assert_close(results["top"], x.max(0))
            assert_close(results["where"], x.argmax(0))
            assert_close(results["soft"], (powers / powers.sum(0)).astype("float32"), atol=0)


@pytest.mark.parametrize("depth", ["k", 10**7])
def test_product_of_ten_million_terms(depth):
    a, b = np.ones((1, 10**7), "float32"), np.ones((10**7, 1), "float32")
    with compiled(one_node_model("MatMul", [(1, depth), (depth, 1)])) as model:
        assert model.run({"x": a, "x1": b})["y"].item() == 10**7


def assert_right_or_cut_short(model, feed, expected, node):
    """A GPU has no such limit."""
    try:
        assert_close(model.run(feed)["y"], expected, atol=0)
    except Error as error:
        message = str(error)
        assert "65,535" in message
        assert node in message


def test_functions_share_the_limit_with_their_kernel():
    """The row is short enough for its own loop, but each element's remainder takes 200 turns more."""
    text = "(float[1,n] x) => (y) { rest = Mod<fmod=1>(x, small)  y = ReduceSum(rest, axes) }"
    small, x = np.float32(3e-30), np.full((1, 400_000), 1e30, "float32")
    with compiled(model_from_text(text, small=small, axes=np.int64([1]))) as model:
        assert_right_or_cut_short(model, {"x": x}, np.fmod(x[:, :1], small) * x.size, "ReduceSum")
        assert_close(model.run({"x": x[:, :9]})["y"], np.fmod(x[:, :1], small) * 9, atol=0)


def test_attention_over_very_many_keys():
    shapes = [(1, 1, "queries", 4), (1, 1, "keys", 4), (1, 1, "keys", 4)]
    q, v = np.ones((1, 1, 32, 4), "float32"), np.repeat(np.float32([0, 1]), 600_000).reshape(1, 1, -1, 4)
    with compiled(one_node_model("Attention", shapes, opset=23)) as model:
        assert_right_or_cut_short(model, {"x": q, "x1": np.zeros_like(v), "x2": v}, q / 2, "Attention")
