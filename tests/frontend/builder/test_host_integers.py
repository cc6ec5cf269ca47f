"""Integers that the host program could compute give the model's answer where they wrap, or else an error."""

import numpy as np
import pytest

from tests.support import assert_matches_reference, compiled, model_from_text, reference_outputs
from webgpu_compile.runtime.errors import Error

HASHES = """(float[n] x, int64 turns) => (of_size, TYPE drawn) {
    size = Shape(x)  own = CastLike(size, factor)  spread = Mul(own, factor)  of_size = Mod(spread, prime)
    drawn = Loop(turns, "", prime) <body = g (int64 i, bool c, TYPE state) => (bool go, TYPE following) {
        go = Identity(c)  product = Mul(state, factor)  following = Mod(product, prime_too) }> }"""


@pytest.mark.parametrize(("dtype", "factor"), [("int32", 1103515245), ("int64", 6364136223846793005)])
def test_hashes_of_sizes_and_of_carried_values_wrap(dtype, factor):
    constants = {"factor": factor, "prime": 997, "prime_too": 1000003}
    model = model_from_text(HASHES.replace("TYPE", dtype), **{k: np.array(v, dtype) for k, v in constants.items()})
    assert_matches_reference(model, {"x": np.ones(5, "float32"), "turns": np.array(3)})


@pytest.mark.parametrize(
    ("dtype", "nodes", "fitting", "too_many"),
    [
        ("int32", "square = Mul(own, own)", 46340, 46341),
        ("int64", "half = Mul(own, own)  square = Mul(half, half)", 50000, 60000),
    ],
)
def test_a_size_that_outgrows_its_type_is_an_error(dtype, nodes, fitting, too_many):
    text = f"(float[n] x) => (y) {{ size = Shape(x)  own = CastLike(size, prime)  {nodes}  y = Mod(square, prime) }}"
    model, inputs = model_from_text(text, prime=np.array(997, dtype)), {"x": np.ones(fitting, "float32")}
    with compiled(model) as loaded:
        assert loaded.run(inputs)["y"] == reference_outputs(model, inputs)["y"]
        with pytest.raises(Error, match=rf"(?s)\(Mul\).*does not fit {dtype}"):
            loaded.run({"x": np.ones(too_many, "float32")})


@pytest.mark.parametrize(
    ("op", "dtype", "refused"), [("Mean", "int32", [2**31 - 1, 2**31 - 1, 5]), ("Max", "int64", [])]
)
def test_a_reduction_beyond_a_word_is_an_error(op, dtype, refused):
    model, inputs = model_from_text(f"({dtype}[n] x) => (y) {{ y = Reduce{op}(x) }}"), {"x": np.array([-7, 0], dtype)}
    with compiled(model) as loaded:
        assert loaded.run(inputs)["y"] == reference_outputs(model, inputs)["y"]
        with pytest.raises(Error, match="does not fit"):
            loaded.run({"x": np.array(refused, dtype)})


def test_a_branch_tells_a_truth_from_a_size_of_one():
    text = """(bool flag, float[1] x) => (bool truth, float[?] y) {
        truth, y = If(flag) <
            then_branch = a () => (bool p, float[1] q) { p = Constant<value=bool {1}>()  q = Neg(x) },
            else_branch = b () => (bool p, float[0] q) { p = Constant<value=bool {0}>()  q = Slice(x, z, z) }> }"""
    feeds = [{"flag": np.array(flag), "x": np.ones(1, "float32")} for flag in (True, False)]
    assert_matches_reference(model_from_text(text, z=np.array([0])), *feeds)
