"""Kinds of fault that have been reported against other WebGPU runtimes, each through the operators that can have it."""

import numpy as np
import pytest

from tests.frontend.onnx.ops.checks import assert_row_matches, floats, ints, row, tied
from tests.support import (
    assert_matches_reference,
    model_from_text,
    random_array,
)

INT64 = np.iinfo("int64")
LOWEST = np.finfo("float32").min
EXTREMES = floats(-3e38, -1e20, -1e4, -104, -89, -20, -1e-3, 0, 1e-3, 20, 44.5, 89, 104, 1e4, 1e20, 3e38)


def _check(inputs, nodes, *feeds, opset=21, **constants):
    """One model in which each of `nodes` gives an output."""
    body = "\n".join(node if " = " in node else f"y{at} = {node}" for at, node in enumerate(nodes))
    outputs = ", ".join(f"y{at}" for at, node in enumerate(nodes) if " = " not in node)
    assert_matches_reference(model_from_text(f"({inputs}) => ({outputs}) {{ {body} }}", opset, **constants), *feeds)


def test_activations_stay_finite_on_large_inputs():
    names = ["Tanh", "Sigmoid", "Softplus", "Softsign", "Erf", "Elu", "Celu", "Mish", "HardSwish", "Asinh", "Atan"]
    nodes = [f"{name}(x)" for name in names] + ['Gelu<approximate="tanh">(x)', "Gelu(x)"]
    _check("float[n] x", nodes, {"x": EXTREMES[1:-1]})
    _check("float[n] x", ["Tanh(x)", "Sigmoid(x)", "Softplus(x)", "ReduceLogSumExp(x)"], {"x": EXTREMES})


def test_exact_quotients_and_roots_round_to_themselves():
    divisors, quotients = (each.ravel().astype("float32") for each in np.mgrid[1:130, -40:200])
    nodes = [
        "q = Div(x, d)",
        "Ceil(q)",
        "Floor(q)",
        "Cast<to=6>(q)",
        "Mod<fmod=1>(x, d)",
        "c = Div(x, fifteen)",
        "Ceil(c)",
    ]
    nodes += ["Floor(c)", "s = Mul(d, d)", "r = Sqrt(s)", "Floor(r)", "p = Pow(s, half)", "Ceil(p)", "Cast<to=7>(p)"]
    nodes += ["m = Mean(d, d, d)", "Ceil(m)", "h = Div(q, two)", "Round(h)"]
    feed = {"x": divisors * quotients, "d": divisors}
    _check("float[n] x, float[n] d", nodes, feed, fifteen=floats(15), half=floats(0.5), two=floats(2))


def test_the_mean_of_equal_whole_numbers_is_whole():
    x = np.broadcast_to(np.arange(300, dtype="float32")[:, None], (1, 300, 15)).copy()
    nodes = ["a = ReduceMean<axes=[2]>(x)", "b = GlobalAveragePool(x)", "c = AveragePool<kernel_shape=[7]>(x)"]
    nodes += [f"{rounding}({name})" for name in "abc" for rounding in ("Floor", "Ceil")]
    _check("float[1,300,15] x", nodes, {"x": x}, opset=13)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_and_remainders_take_the_right_signs(dtype):
    a, b = (each.ravel().astype(dtype) for each in np.meshgrid([-128, -7, -6, 0, 6, 7, 127], [-3, -2, 1, 2, 3]))
    nodes = ["Div(a, b)", "Mod(a, b)", "Mod<fmod=1>(a, b)", "Div(a, two)", "Mod(a, two)", "Sign(a)", "Abs(a)"]
    _check(f"{dtype}[n] a, {dtype}[n] b", nodes, {"a": a, "b": b}, two=np.array(-2, dtype))


def test_shape_arithmetic_takes_the_right_signs():
    nodes = [
        "s = Shape(x)",
        "a = Sub(s, nine)",
        "Div(a, two)",
        "Mod(a, two)",
        "Mod<fmod=1>(a, two)",
        "Sign(a)",
        "Abs(a)",
    ]
    nodes += ["f = Cast<to=1>(a)", "h = Mul(f, half)", "Round(h)", "Cast<to=7>(h)", "CumSum(a, zero)"]
    feeds = [{"x": random_array(shape)} for shape in ((2, 4), (12, 14))]
    _check("float[h,w] x", nodes, *feeds, nine=ints(9), two=ints(2, -2), half=floats(0.5), zero=np.array(0))


def test_casts_cut_toward_zero_and_round_sends_halves_to_even():
    x = floats(-2.5, -1.7, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 126.9)
    _check("float[n] x", ["Round(x)", *(f"Cast<to={to}>(x)" for to in (3, 5, 6, 7, 9))], {"x": x})


def test_powers_of_negative_and_zero_bases():
    exponents = {f"e{at}": floats(each) for at, each in enumerate([0, 1, 2, 3, 4, -1, -2, -3, 7, 41, 0.5, 1.5])}
    nodes = [f"Pow(x, {name})" for name in [*exponents, "given", "whole"]] + [
        "Pow(k, e2)",
        "s = Mul(k, k)",
        "Pow(s, e10)",
    ]
    feed = {"x": floats(-3, -1.5, -1, 0, 1, 2.5), "given": floats(3, 2, -3, 0, 0.5, -2), "k": ints(24, -7, 0, 181)}
    _check("float[6] x, float[6] given, int64[4] k", nodes, feed, whole=ints(3), **exponents)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16", "float16"])
def test_narrow_tensors_keep_their_last_partial_word(dtype):
    nodes = ["Identity(x)", "Concat<axis=0>(x, w, x)", "Gather(w, last)", "Tile(x, three)"]
    feeds = [{"x": tied((count,), dtype)} for count in (1, 3, 7)]
    _check(f"{dtype}[n] x", nodes, *feeds, w=tied((1027,), dtype), last=ints(-1, -2), three=ints(3))


@pytest.mark.parametrize("op", ["Concat<axis=1>", "Sum", "Max", "Mean"])
def test_an_operator_takes_more_inputs_than_a_shader_binds(op):
    names = [f"x{at}" for at in range(33)]
    _check(", ".join(f"float[2,n] {name}" for name in names), [f"{op}({', '.join(names)})"])


def test_a_split_gives_more_outputs_than_a_shader_binds():
    assert_row_matches(row("Split", [(2, 66)], outputs=33, num_outputs=33, axis=1))


@pytest.mark.parametrize(
    "consumer",
    [
        "Softmax(t)",
        "ArgMax(t)",
        "NonZero(t)",
        "CumSum(t, zero)",
        'ScatterElements<reduction="add">(t, at, t)',
        "MatMul(t, t)",
    ],
)
def test_a_kernel_after_many_inputs_keeps_within_its_bindings(consumer):
    names = [f"x{at}" for at in range(9)]
    inputs = ", ".join(f"float[10,10] {name}" for name in names)
    nodes = [f"t = Sum({', '.join(names)})", f"u = {consumer}", "f = Cast<to=1>(u)", "Identity(f)"]
    _check(f"{inputs}, int64[10,10] at", nodes, zero=np.array(0))


def test_empty_tensors_pass_through():
    nodes = ["Concat<axis=1>(past, new)", "Relu(past)", "Transpose(past)", "ReduceSum(past, one)", "Softmax(past)"]
    nodes += ["t = Transpose<perm=[0,2,1]>(past)", "MatMul(t, past)", "MatMul(new, t)", "Gather<axis=1>(new, none)"]
    nodes += ["Tile(past, repeats)", "Trilu(past)", "LayerNormalization(past, scale)", "Shape(past)"]
    feeds = [{"past": random_array((2, count, 4)), "new": random_array((2, 1, 4))} for count in (0, 3, 0)]
    constants = {"one": ints(1), "none": ints(), "repeats": ints(1, 2, 2), "scale": floats(1, 2, 3, 4)}
    _check("float[2,p,4] past, float[2,1,4] new", nodes, *feeds, **constants)
    _check("float[2,0,4] past, float[2,1,4] new", nodes, feeds[0], **constants)


def test_negative_indices_count_from_the_end():
    nodes = ["Gather<axis=1>(x, at)", "GatherElements(x, at)", "GatherND(x, at)", "ScatterND(x, at, updates)"]
    feed = {"x": random_array((4, 5)), "at": ints([-1, 0], [-4, -2])}
    _check("float[n,5] x, int64[2,2] at", nodes, feed, updates=floats(8, 9))


@pytest.mark.parametrize("given", [False, True], ids=["constants", "inputs"])
def test_int64_sentinels_mean_the_far_edge(given):
    bounds = {"far": ints(INT64.max), "near": ints(INT64.min), "wide": ints(2**32 + 1), "back": ints(-1)}
    nodes = ["Slice(x, one, far)", "Slice(x, back, near, zero, back)", "Slice(x, far, near, zero, back)"]
    nodes += ["Slice(x, near, wide)", "Slice(x, zero, far, zero, wide)", "Slice(x, wide, far)"]
    constants, feed = {"one": ints(1), "zero": ints(0)}, {"x": random_array((6,))}
    if given:
        _check("float[n] x" + "".join(f", int64[1] {name}" for name in bounds), nodes, feed | bounds, **constants)
    else:
        nodes += ["k = Cast<to=7>(x)", "Clip(k, near, far)", "Min(k, far)", "Less(k, far)", "Equal(k, wide)"]
        _check("float[n] x", nodes, feed, **constants, **bounds)


@pytest.mark.parametrize("mask", [LOWEST, -np.inf, -1e9])
def test_softmax_under_extreme_masks(mask):
    bias = np.where(np.tri(6, 300, 2, dtype="bool"), 0, mask).astype("float32")
    bias[4] = LOWEST
    bias[5] = bias[3, ::-1]
    nodes = ["s = Add(x, bias)", "p = Softmax(s)", "Identity(p)", "LogSoftmax(s)", "ReduceLogSumExp(s, last)"]
    nodes += ["qk = MatMul(q, k)", "t = Add(qk, bias)", "weights = Softmax(t)", "MatMul(weights, v)"]
    shapes = {"x": (6, 300), "q": (1, 2, 6, 8), "k": (1, 2, 8, 300), "v": (1, 2, 300, 8)}
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in (shapes | {"bias": bias.shape}).items())
    _check(inputs, nodes, {name: random_array(shape) for name, shape in shapes.items()} | {"bias": bias}, last=ints(-1))


@pytest.mark.parametrize(
    "case",
    [
        *(row(op, [(2, "n", 4)], opset=opset) for op in ("Softmax", "LogSoftmax", "Hardmax") for opset in (11, 13)),
        row("Softmax", [(2, 3, 4)], axis=0, opset=7),
        row("Clip", [(9,)], min=-0.5, opset=7),
        row("Dropout", [(9,)], opset=10),
        row("ReduceSum", [(2, 3)], axes=[-1], opset=11),
        row("Squeeze", [(1, 3, 1)], axes=[-1], opset=11),
        row(
            "Conv",
            [(1, 2, "h", 6)],
            [random_array((3, 2, 3, 4))],
            strides=[2, 2],
            auto_pad="SAME_UPPER",
            sizes=({"h": 6}, {"h": 7}),
        ),
        row("Conv", [(1, 2, 8)], [random_array((3, 2, 3))], strides=[2], auto_pad="SAME_LOWER"),
        row(
            "ConvTranspose",
            [(1, 4, "h", 3)],
            [random_array((4, 3, 3, 2))],
            group=2,
            strides=[2, 3],
            output_padding=[1, 2],
            pads=[1, 0, 1, 0],
        ),
        row(
            "ConvTranspose",
            [(2, 3, "n")],
            [random_array((3, 1, 4))],
            group=3,
            strides=[3],
            output_padding=[2],
            dilations=[2],
        ),
        row("MatMul", [(2, 1, 3, 1, 5, 7), (4, 1, 2, 7, 3)]),
        row("MatMul", [(7,), (2, "n", 7, 3)]),
        row("MatMul", [(2, 3, 7), (7,)]),
        row("Transpose", [(2, 1, 3, 2, "n", 2, 3, 2)], perm=[7, 0, 5, 2, 1, 6, 3, 4]),
        row("Add", [(2, 1, 3, 1, 2, 1, 2, 1), (2, 1, "n", 1, 3, 1, 2)]),
        row("TopK", [np.zeros((2, 700), "float32")], [ints(300)], outputs=2),
    ],
)
def test_matches_reference(case):
    assert_row_matches(case)


def test_branches_read_outer_values():
    text = """(bool c, float[n] x) => (float[n] y, float[n] z) {
        outer = Neg(x)
        other = Not(c)
        y = If(c) <then_branch = a () => (float[n] t) { t = Add(outer, w) }, else_branch = b () => (float[n] e) {
            e = If(other) <then_branch = i () => (float[n] u) { u = Mul(outer, x) },
                           else_branch = j () => (float[n] v) { v = Identity(x) }> }>
        z = If(other) <then_branch = p () => (float[n] f) { f = Identity(y) },
                       else_branch = q () => (float[n] h) { h = Sub(y, outer) }>
    }"""
    feeds = [{"c": np.array(each), "x": random_array((5,))} for each in (True, False, True)]
    assert_matches_reference(model_from_text(text, w=floats(2)), *feeds)


def test_found_positions_steer_later_shapes():
    nodes = ["high = Greater(x, floor)", "at = NonZero(high)", "rows = Transpose(at)", "v = GatherND(x, rows)"]
    nodes += ["Softmax(v)", "ReduceSum(v)", "s = Shape(v)", "ConstantOfShape(s)", "flat = Squeeze(at, zero)"]
    nodes += ["picked = Gather(w, flat)", "MatMul(picked, w2)", "Compress<axis=0>(w, high)"]
    feeds = [{"x": random_array((40,)), "floor": floats(floor)} for floor in (0, 9, -9)]
    constants = {"zero": ints(0), "w": random_array((40, 3)), "w2": random_array((3, 2))}
    _check("float[40] x, float[1] floor", nodes, *feeds, **constants)


def test_names_that_differ_in_punctuation_and_unnamed_sizes_stay_apart():
    text = (
        '(float[?] "a.b", float[?] "a/b") => ("a_b", "a:b") { "a_b" = Concat<axis=0>("a.b", "a/b") "a:b" = Neg("a/b") }'
    )
    assert_matches_reference(model_from_text(text), {"a.b": random_array((2,)), "a/b": random_array((5,))})


def test_outputs_may_be_inputs_weights_and_each_other():
    text = "(float[n] x) => (float[n] x, float[2] w, a, b, c) { a = Neg(x) b = Identity(a) c = Dropout(x) }"
    assert_matches_reference(model_from_text(text, w=floats(1, 2)))


def test_more_workgroups_than_one_dimension_of_a_grid_holds():
    """17 million elements, through an elementwise kernel, a scatter and a reduction of many short rows."""
    text = """(int32[r,1] a, int32[1,2] b) => (y, z, totals) {
        y = Add(a, b)
        z = ReduceMax(y, last)
        places = BitwiseAnd(y, mask)
        totals = ScatterElements<reduction="add">(zeros, places, y)
    }"""
    a, b = np.arange(8_500_000, dtype="int32")[:, None], ints([0, 3], dtype="int32")
    constants = {"mask": np.int32(1023), "zeros": np.zeros((1024, 2), "int32"), "last": ints(1)}
    assert_matches_reference(model_from_text(text, **constants), {"a": a, "b": b})
