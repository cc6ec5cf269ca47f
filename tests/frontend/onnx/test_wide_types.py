"""float64, and 64-bit integers beyond a word, beside numpy: to the bit, or refused."""

import numpy as np
import pytest

from tests.frontend.onnx.ops.checks import ints
from tests.frontend.onnx.ops.formulas import assert_formulas
from tests.support import assert_close, assert_matches_reference, compiled, model_from_text, one_node_model
from webgpu_compile.runtime.errors import Error, ModelError

EDGES = [0, -0.0, 1, -1, 0.5, 2.5, 3, np.inf, -np.inf, np.nan, 5e-324, -2.3e-308, 1.7e308, 2.0**52 - 0.5, 1e-40, 1e39]


def test_float64_arithmetic_is_exact():
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**64, (2, 500), "uint64").view("float64")
    near = 1.7e9 + random.standard_normal((2, 500)) * 10.0 ** random.integers(-6, 11, (2, 500))
    a, b = np.hstack([np.reshape(np.meshgrid(EDGES, EDGES), (2, -1)), any_bits, near])
    formulas = {
        "Add(a, b)": np.add, "Sub(a, b)": np.subtract, "Mul(a, b)": np.multiply, "Div(a, b)": np.divide,
        "Mod<fmod=1>(a, b)": np.fmod, "Mod(a, b)": np.mod, "Max(a, b)": np.maximum, "LessOrEqual(a, b)": np.less_equal,
        "Sqrt(a)": lambda a, _: np.sqrt(a), "Floor(a)": lambda a, _: np.floor(a), "Round(a)": lambda a, _: np.rint(a),
        "Add(a, googol)": lambda a, _: a + 1e100,
        "$f = Cast<to=1>(a) y = Cast<to=11>($f)": lambda a, _: np.float64(np.float32(a)),
    }  # fmt: skip
    assert_formulas("double[n] a, double[n] b", formulas, {"a": a, "b": b}, rtol=0, atol=0, googol=np.float64(1e100))


def test_float64_is_moved_and_summed():
    text = """(double[n,3] t) => (gaps, mean, running, latest, seconds) {
        later = Slice(t, second, end)  earlier = Slice(t, first, last)  gaps = Sub(later, earlier)
        across = Transpose(t)  mean = ReduceMean(across, second)  running = CumSum<reverse=1>(t, axis)
        latest = ArgMax(t)  seconds = Cast<to=7>(t) }"""
    model = model_from_text(text, first=ints(0), second=ints(1), last=ints(-1), end=ints(2**62), axis=np.int64(0))
    feeds = [{"t": 1.7e9 + np.random.default_rng(n).uniform(0, 50, (n, 3))} for n in (1, 300)]
    assert_matches_reference(model, *feeds, rtol=1e-14, atol=0)


def test_float64_constants_are_folded_exactly():
    text = "(float[3] x) => (y) { r = Range(start, stop, step)  s = Sin(r)  f = Cast<to=1>(s)  y = Add(x, f) }"
    bounds = {"start": np.float64(1.7e9), "stop": np.float64(1.7e9 + 3), "step": np.float64(1)}
    assert_matches_reference(model_from_text(text, **bounds))


def test_a_float64_output_stays_exact_on_the_gpu():
    model, x = one_node_model("Neg", [np.zeros(2)]), np.array([0.1, 1e300])
    with compiled(model) as loaded:
        assert_close(loaded.run({"x": loaded.run({"x": x}, keep_on_gpu=True)["y"]})["y"], x, 0, 0)


@pytest.mark.parametrize("op", ["Exp", "MatMul"])
def test_other_float64_is_refused_unless_float32_is_asked_for(op):
    model = one_node_model(op, [np.zeros((2, 2))] * (1 + (op == "MatMul")))
    with pytest.raises(ModelError, match=rf"(?s){op}\).*--float64-as-float32"), compiled(model):
        pass
    assert_matches_reference(model, float64_as_float32=True)


def test_hashes_outgrow_a_word():
    ids = np.random.default_rng(0).integers(-(2**31), 2**31, 300)
    weights = {"prime": ints(0x100000001B3), "buckets": ints(16381), "large": ints(-(2**45) - 1), "cube": ints(3)}
    mixed = "$m = Mul(x, prime) $x = BitwiseXor($m, x) $h = Mul($x, prime)"
    hashed = ((ids * 0x100000001B3) ^ ids) * 0x100000001B3
    formulas = {
        f"{mixed} y = Mod($h, buckets)": lambda _: hashed % 16381,
        f"{mixed} y = Div($h, large)": lambda _: np.sign(-hashed) * (abs(hashed) // (2**45 + 1)),
        f"{mixed} y = Cast<to=6>($h)": lambda _: hashed.astype("int32"),
        f"{mixed} y = Cast<to=1>($h)": lambda _: hashed.astype("float32"),
        "$m = Mul(x, x) y = Greater($m, prime)": lambda x: x * x > 0x100000001B3,
        "$r = Mod(x, buckets) $m = Pow($r, cube) $s = ReduceSum($m) y = Mod($s, buckets)": lambda x: (
            ((x % 16381) ** 3).sum(keepdims=True) % 16381
        ),
    }
    assert_formulas("int64[n] x", formulas, {"x": ids}, rtol=0, atol=0, **weights)


def test_int64_max_stands_for_no_bound():
    text = """(bool[2,3] keep, int64[2,3] x) => (least, place, none) {
        kept = Where(keep, x, top)  least = ReduceMin(kept, axes)  place = ArgMin<axis=1>(kept)
        none = Equal(kept, top) }"""
    model, x = (
        model_from_text(text, top=np.int64(2**63 - 1), axes=ints(1)),
        ints(5, 2**31 - 1, -3, 1, 9, 8).reshape(2, 3),
    )
    assert_matches_reference(model, {"keep": x > 6, "x": x}, {"keep": x < 0, "x": x})


def test_keys_and_timestamps_are_wide_from_the_start():
    text = """(int64[n] key, int64[n] start, int64[n] end) => (rows, gaps) {
        bucket = Mod(key, buckets)  rows = Gather(table, bucket)  gaps = Sub(end, start) }"""
    model, start = model_from_text(text, buckets=ints(7), table=np.arange(7, dtype="float32")), ints(17 * 10**11, -5)
    assert_matches_reference(model, {"key": ints(2**62 + 1, -(2**53) - 3), "start": start, "end": start[::-1] + 50})


def test_a_comparison_with_a_wide_constant_does_not_hide_an_overflow():
    model = model_from_text("(int64[1] x) => (y) { s = Add(x, x)  y = Greater(s, limit) }", limit=ints(2**31))
    with compiled(model) as loaded:
        assert not loaded.run({"x": ints(5)})["y"]
        with pytest.raises(Error, match=r"\(Add\).*does not fit"):
            loaded.run({"x": ints(2**31 - 1)})


def test_a_float64_fill_of_a_dynamic_shape_is_exact():
    text = "(double[n] x) => (y) { s = Shape(x)  fill = ConstantOfShape<value=double[1] {0.1}>(s)  y = Add(x, fill) }"
    assert_matches_reference(model_from_text(text), {"x": np.array([1.0, 2.0])}, rtol=0, atol=0)
