"""The module `onnx_backend`, as ONNX's tools call it."""

import numpy as np
import pytest
from onnx import helper

from tests.support import assert_close, model_from_text, random_array
from webgpu_compile.compiler import onnx_backend
from webgpu_compile.runtime.errors import InputError, ModelError

X = random_array((2, 3))


def test_takes_inputs_in_order_or_by_name_and_names_its_outputs():
    prepared = onnx_backend.prepare(model_from_text("(float[n,3] x) => (y, z) { y = Neg(x) z = Add(x, w) }", w=X[0]))
    assert_close(prepared.run([X])[0], -X)
    assert_close(prepared.run({"x": X[:1]})["z"], X[:1] + X[0])
    with pytest.raises(InputError, match="takes 1 inputs, but is given 2"):
        prepared.run([X, X])


def test_follows_an_operand_that_the_compiler_must_know():
    model = model_from_text("(float[2,3] x, int64[1] axes) => (y) { y = ReduceSum<keepdims=0>(x, axes) }")
    prepared = onnx_backend.prepare(model)
    for axis in (0, 1, 0):
        assert_close(prepared.run([X, np.array([axis])])[0], X.sum(axis))


def test_the_callers_constants_join_those_that_the_compiler_must_know():
    text = "(float[2,3] x, float k, int64[1] axes) => (y) { p = Mul(x, k) y = ReduceSum<keepdims=0>(p, axes) }"
    prepared = onnx_backend.prepare(model_from_text(text), consts={"k": 2})
    assert_close(prepared.run([X, np.array([1])])[0], 2 * X.sum(1))


def test_runs_one_node_in_a_given_opset():
    (y,) = onnx_backend.run_node(helper.make_node("Clip", ["x"], ["y"], min=0.0), [X], opset_version=7)
    assert_close(y, X.clip(0))


def test_refuses_an_operator_or_a_device_when_it_prepares():
    with pytest.raises(ModelError, match="ImageDecoder is not supported"):
        onnx_backend.prepare(model_from_text("(uint8[9] x) => (y) { y = ImageDecoder(x) }"))
    assert not onnx_backend.supports_device("CUDA")
    with pytest.raises(InputError, match="'CUDA' is not one of"):
        onnx_backend.prepare(model_from_text("(float[1] x) => (y) { y = Neg(x) }"), "CUDA")


def test_float64_is_exact_where_it_can_be():
    late, early = np.array([1700000050.0]), np.array([1700000000.0])
    assert onnx_backend.run_node(helper.make_node("Sub", ["a", "b"], ["y"]), [late, early])[0] == [50]


def test_other_float64_is_refused_unless_float32_is_asked_for():
    node, x = helper.make_node("Exp", ["x"], ["y"]), np.array([0.5])
    with pytest.raises(ModelError, match="float64-as-float32"):
        onnx_backend.run_node(node, [x])
    np.testing.assert_allclose(onnx_backend.run_node(node, [x], float64_as_float32=True)[0], np.exp(x), 1e-6)
