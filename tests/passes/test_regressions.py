"""Valid models that a pass or the printer once got wrong, refused, or took exponential time over."""

import numpy as np
import pytest

from tests.support import (
    assert_close,
    assert_matches_reference,
    compiled,
    model_from_text,
    random_array,
    random_inputs,
    reference_outputs,
)
from webgpu_compile.compiler import compile_model


def chain(count, link):
    """`link` so many times, each from `x{i}` to `x{j}`."""
    return " ".join(link.format(i=i, j=i + 1) for i in range(count))


EITHER_SIDE = "a{i} = Neg(x{i}) b{i} = Abs(x{i}) x{j} = Where(c, a{i}, b{i})"

# name -> the model, its weights, and the sizes of each run
CASES = {
    "casts of two shapes are not one cast": (
        """(float[n,3] x, float[m,7] z) => (y) {
        a = Shape(x) b = Shape(z) c = Cast<to=10>(a) d = Cast<to=10>(b) y = Sub(c, d) }""",
        {},
        [{"n": 2, "m": 9}],
    ),
    "a product of a tensor that has no inputs": (
        "(float[n,n] x) => (y) { e = EyeLike(x) y = MatMul(e, x) }",
        {},
        [{}],
    ),
    "an epilogue that ignores an integer result": (
        """(int32[n,40] x) => (y) {
        r = ReduceMax<keepdims=0>(x, axes) g = Greater(r, zero) s = Shape(r) e = Expand(no, s) y = And(g, e) }""",
        {"axes": np.array([1]), "zero": np.int32(0), "no": np.array(False)},
        [{}],
    ),
    "an epilogue leaves room for a scan's scratch": (
        f"""(int64[3000] x, {", ".join(f"int64[3000] t{i}" for i in range(5))}) => (x5) {{
        x0 = CumSum(x, axis) {chain(5, "x{j} = Add(x{i}, t{i})")} }}""",
        {"axis": np.int64(0)},
        [{}],
    ),
    "attention over no keys": (
        "(float[3,4] q, float[4,n] k, float[n,4] v) => (y) { s = MatMul(q, k) a = Softmax(s) y = MatMul(a, v) }",
        {},
        [{"n": 3}, {"n": 0}],
    ),
    "zeros for NaNs that broadcast the softmax": (
        """(float[3,5,4] q, float[3,4,7] k, float[7,4] v) => (y) {
        s = MatMul(q, k) a = Softmax(s) n = IsNaN(a) w = Where(n, zeros, a) y = MatMul(w, v) }""",
        {"zeros": np.zeros((2, 1, 1, 1), "float32")},
        [{}],
    ),
    "rounding to bfloat16 inside a norm": (
        """(float[4,16] x) => (y) { m = ReduceMean(x, axes) e = Sub(x, m) h = Cast<to=16>(e) d = Cast<to=1>(h)
        p = Mul(d, d) v = ReduceMean(p, axes) r = Sqrt(v) y = Div(d, r) }""",
        {"axes": np.array([-1])},
        [{}],
    ),
    "an index that is out of range at the typical sizes": (
        """(float[n,3] x, float[m] z) => (y) {
        s = Size(z) e = Add(s, far) r = Range(far, e, one) g = Gather(x, r) t = Sin(g) y = MatMul(t, w) }""",
        {"far": np.int64(4000), "one": np.int64(1), "w": random_array((3, 2))},
        [{"n": 5000, "m": 2}],
    ),
    "selects whose sides share a value": (
        f"(float[8] x0, bool[8] c) => (x30) {{ {chain(30, EITHER_SIDE)} }}",
        {},
        [{}],
    ),
    "such selects after a product": (
        f"(float[8,8] u, bool[8] c) => (x20) {{ x0 = MatMul(u, u) {chain(20, EITHER_SIDE)} }}",
        {},
        [{}],
    ),
    "reshapes and transposes that never cancel": (
        f"(float[4,5] x0) => (x30) {{ {chain(30, 't{i} = Transpose(x{i}) x{j} = Reshape(t{i}, shape)')} }}",
        {"shape": np.array([4, 5])},
        [{}],
    ),
}


@pytest.mark.parametrize(("text", "initializers", "runs"), CASES.values(), ids=CASES)
def test_results(text, initializers, runs):
    model = model_from_text(text, **initializers)
    assert_matches_reference(model, *(random_inputs(model, **sizes) for sizes in runs))


def test_hyperbolic_functions_reach_the_largest_floats():
    model = model_from_text("(float[7] x) => (s, c) { s = Sinh(x) c = Cosh(x) }")
    assert_matches_reference(model, {"x": np.float32([0, -2, 21, 89, -89, 90, -np.inf])})


def test_a_masked_key_may_have_any_score():
    text = """(float[3,4] q, float[4,5] k, float[5,4] v, bool[5] m) => (y) {
        s = MatMul(q, k) w = Where(m, s, hidden) a = Softmax(w) y = MatMul(a, v) }"""
    model = model_from_text(text, hidden=np.float32(-np.inf))
    keys = random_array((4, 5)) * np.float32([1, 1, 1, np.nan, np.inf])
    assert_matches_reference(model, random_inputs(model) | {"k": keys, "m": np.arange(5) < 3})


def test_nested_selects_stay_within_what_browsers_compile(load_anywhere, tmp_path):
    links = chain(90, "c{i} = Less(z, k{i}) x{j} = Where(c{i}, z, x{i})")
    limits = {f"k{i}": np.float32(-i / 50) for i in range(90)}
    model = model_from_text(f"(float[8] x0, float[8] z) => (x90) {{ {links} }}", **limits)
    compile_model(model, tmp_path / "dist", db=tmp_path / "none.jsonl")
    inputs = random_inputs(model)
    with load_anywhere(tmp_path / "dist") as loaded:
        assert_close(loaded.run(inputs)["x90"], reference_outputs(model, inputs)["x90"])


def test_a_concatenation_that_a_branch_returns_is_carried():
    model = model_from_text("""(float[p,2] past, float[n,2] x, bool c) => (present, y) {
        present = Concat<axis=0>(past, x)
        y = If(c)<then_branch = a() => (float[?,2] u) { u = Identity(present) },
                  else_branch = b() => (float[?,2] v) { v = Neg(x) }> }""")
    x = np.arange(10, dtype="float32").reshape(5, 2)
    with compiled(model, state=True) as loaded:
        assert_close(loaded.run({"x": x[:2], "c": False})["y"], -x[:2])
        assert_close(loaded.run({"x": x[2:], "c": True})["y"], x)


def test_a_sum_of_bfloat16_weights_is_not_rounded_at_each_step():
    text = "(float[1] x) => (y) { h = Cast<to=16>(w) s = ReduceSum(h) f = Cast<to=1>(s) y = Add(x, f) }"
    with compiled(model_from_text(text, w=np.ones(1024, "float32"))) as loaded:
        assert loaded.run({"x": [0]})["y"] == [1024]
