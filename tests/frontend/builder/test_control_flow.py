import numpy as np
import pytest

from tests.frontend.graphs import count_steps, imported
from tests.support import assert_matches_reference, compiled, model_from_text, random_array, random_inputs
from webgpu_compile.compiler.ir.program import Branch, Loop, ReadBack
from webgpu_compile.runtime.errors import Error

X = random_array((3,))
CHOICE = """(bool flag, float[3] x) => (float[?] y, int64[1] n) {
    outer = Relu(x)
    z, n = If(flag) <
        then_branch = a () => (float[?] t, int64[1] tn) { t = Concat<axis=0>(outer, x)  tn = Shape(t) },
        else_branch = b () => (float[?] e, int64[1] en) { e = Identity(x)  en = Shape(e) }>
    y = Neg(z) }"""
FIBONACCI = """(int64 turns, float[3] x) => (float[3] a, float[3] b, float[?,3] all) {
    r = Relu(x)
    a, b, all = Loop(turns, , x, r) <body = g (int64 i, bool c, float[3] p, float[3] q)
        => (bool go, float[3] first, float[3] second, float[3] row) {
        go = Identity(c)  second = Identity(p)  sum = Add(p, q)  at = Cast<to=1>(i)  first = Add(sum, at)
        row = Neg(q) }> }"""
GROWING = """(float[3] x, float limit) => (float[?] y, int64 count, float[?] totals)
    <bool yes = {1}, int64 zero = {0}, int64 one = {1}> {
    start = Mul(x, x)
    y, count, totals = Loop("", yes, start, zero) <body = g (int64 i, bool c, float[?] v, int64 n)
        => (bool go, float[?] w, int64 m, float total) {
        w = Concat<axis=0>(v, start)  total = ReduceSum<keepdims=0>(w)  go = Less(total, limit)  m = Add(n, one) }> }"""
SCAN = """(float[2] start, float[2,n] x) => (float[2] last, float[2,?] sums) {
    last, sums = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
        scan_output_directions=[1], body = g (float[2] s, float[2] row) => (float[2] t, float[2] out) {
        t = Add(s, row)  out = Relu(t) }>(start, x) }"""


def test_a_branch_on_an_input_takes_no_read_back():
    model = model_from_text(CHOICE)
    assert count_steps(imported(model), ReadBack) == 0
    assert_matches_reference(model, *({"flag": np.array(flag), "x": X} for flag in (True, False, True)))


def test_a_loop_of_no_turns_stacks_rows_of_the_declared_size():
    model = model_from_text("""(int64 turns, float[3] x) => (float[?,?] rows) <int64[1] one = {1}> {
        rows = Loop(turns, "") <body = g (int64 i, bool c) => (bool go, float[1] row) {
            go = Identity(c)  start = Reshape(i, one)  end = Add(start, one)  row = Slice(x, start, end) }> }""")
    assert_matches_reference(model, *({"turns": np.array(turns), "x": X} for turns in (0, 3, 0)))


def test_a_constant_condition_leaves_one_branch():
    assert count_steps(imported(model_from_text(CHOICE), consts={"flag": np.array(True)}), Branch) == 0


def test_a_branch_on_data_runs_only_its_own_checks():
    model = model_from_text("""(float[n] x, int64[1] at) => (float[1] y) <float zero = {0}> {
        total = ReduceSum(x)  positive = Greater(total, zero)
        y = If(positive) <then_branch = a () => (float[1] t) { t = Gather(x, at) },
            else_branch = b () => (float[1] e) { e = Neg(total) }> }""")
    assert_matches_reference(model, {"x": abs(X), "at": np.array([2])}, {"x": -abs(X), "at": np.array([9])})


def test_a_branch_that_cannot_run_is_an_error_only_if_taken():
    model = model_from_text("""(float[n,2] x) => (y) <int64[1] one = {1}, int64[1] two = {2}> {
        n = Shape<end=1>(x)  single = Equal(n, one)
        y = If(single) <then_branch = a () => (t) { t = Reshape(one, two) },
            else_branch = b () => (e) { e = Neg(x) }> }""")
    x = random_array((3, 2))
    with compiled(model) as loaded:
        np.testing.assert_array_equal(loaded.run({"x": x})["y"], -x)
        with pytest.raises(Error, match="cannot run"):
            loaded.run({"x": x[:1]})


def test_a_counted_loop_swaps_and_stacks_its_values():
    model = model_from_text(FIBONACCI)
    assert count_steps(imported(model), ReadBack) == 0
    assert_matches_reference(model, *({"turns": np.array(turns), "x": X} for turns in (4, 1, 0)))


def test_a_short_loop_is_unrolled():
    model, consts = model_from_text(FIBONACCI), {"turns": np.array(3)}
    assert count_steps(imported(model, consts=consts), Loop) == 0
    assert_matches_reference(model, {"x": X}, consts=consts)


def test_a_while_loop_grows_its_value():
    feeds = ({"x": X, "limit": np.array(limit * (X * X).sum(), "float32")} for limit in (6.5, 0))
    assert_matches_reference(model_from_text(GROWING), *feeds)


def test_scan_follows_its_axes_and_directions():
    model = model_from_text(SCAN)
    assert_matches_reference(model, random_inputs(model, n=11), random_inputs(model, n=1))


def test_a_branch_within_a_loop():
    model = model_from_text("""(int64 turns, float[3] x) => (float[3] y) <int64 two = {2}> {
        y = Loop(turns, , x) <body = g (int64 i, bool c, float[3] v) => (bool go, float[3] w) {
            go = Identity(c)  early = Less(i, two)
            w = If(early) <then_branch = a () => (float[3] t) { t = Add(v, x) },
                else_branch = b () => (float[3] e) { e = Mul(v, x) }> }> }""")
    assert_matches_reference(model, {"turns": np.array(5), "x": X})


def test_sequences_are_resolved_at_compile_time():
    model = model_from_text("""(float[10,n] x) => (float[?,?] y) <bool yes = {1}> {
        rows = SplitToSequence<keepdims=0>(x)  count = SequenceLength(rows)  none = SequenceEmpty()
        all = Loop(count, yes, none) <body = g (int64 i, bool c, seq(float[?]) s) => (bool go, seq(float[?]) t) {
            go = Identity(c)  row = SequenceAt(rows, i)  r = Relu(row)  t = SequenceInsert(s, r) }>
        fewer = SequenceErase(all)  y = ConcatFromSequence<axis=1, new_axis=1>(fewer) }""")
    assert_matches_reference(model)


def test_a_loop_appends_to_a_sequence_of_dynamic_length():
    model = model_from_text("""(float[2,n] x) => (float[?,?] y, float[?] flat, float[2] last) <bool yes = {1}> {
        columns = SplitToSequence<axis=1, keepdims=0>(x)  count = SequenceLength(columns)  none = SequenceEmpty()
        start = Constant<value_floats=[1.0, 2.0]>()
        all, last = Loop(count, yes, none, start) <body = g (int64 i, bool c, seq(float[2]) s, float[2] sum)
            => (bool go, seq(float[2]) t, float[2] next) {
            go = Identity(c)  column = SequenceAt(columns, i)  next = Add(sum, column)  t = SequenceInsert(s, next) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(all)  flat = ConcatFromSequence<axis=0>(all) }""")
    assert_matches_reference(model, random_inputs(model, n=4), random_inputs(model, n=1))
