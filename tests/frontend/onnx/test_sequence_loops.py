"""Sequences whose length and items' sizes wait for run time, and loops within loops."""

import numpy as np
import pytest

from tests.frontend.graphs import count_steps, imported
from tests.support import assert_matches_reference, compiled, model_from_text, random_array
from webgpu_compile.compiler.frontend.builder import loops
from webgpu_compile.compiler.ir.program import ReadBack
from webgpu_compile.runtime.errors import Error

CONSTANTS = (
    "<bool yes = {1}, int64 zero = {0}, int64 two = {2}, int64 last = {-1}, int64[1] front = {0}, int64[1] one = {1}>"
)


def looping(start, step, ending):
    """A model whose `step` makes the sequence `t` from `s`, `turns` times."""
    return model_from_text(f"""(float[n,m] x, int64 turns) => (float[] y) {CONSTANTS} {{ first = {start}
        all = Loop(turns, yes, first) <body = g (int64 i, bool c, seq(float[]) s) => (bool go, seq(float[]) t) {{
            go = Identity(c)  real = Cast<to=1>(i)  item = Add(x, real)  end = Add(i, one)  {step} }}>
        {ending} }}""")


JOINED = "y = ConcatFromSequence<axis=0>(all)"
LONGER = "piece = Slice(item, front, end, one)"  # one more column at each turn


@pytest.mark.parametrize(
    ("start", "step", "ending"),
    [
        ("SequenceConstruct(x)", "u = SequenceInsert(s, item)  t = SequenceInsert(u, x)", JOINED),
        ("SequenceConstruct(x)", "p = SequenceAt(s, last)  q = Mul(p, item)  t = SequenceInsert(s, q, zero)", JOINED),
        ("SequenceEmpty()", LONGER + " t = SequenceInsert(s, piece)", "y = ConcatFromSequence<axis=-1>(all)"),
        (
            "SequenceConstruct(x, x)",
            """piece = Slice(item, front, end)  wide = Transpose(piece)  u = SequenceInsert(s, wide, last)
            v = SequenceInsert(u, piece)  t = SequenceErase(v, zero)""",
            "at = Sub(turns, two)  y = SequenceAt(all, at)",
        ),
        (
            "SequenceEmpty()",
            """rest = Mod(i, two)  even = Equal(rest, zero)
            t = If(even) <then_branch = a () => (seq(float[]) more) { more = SequenceInsert(s, item) },
                else_branch = b () => (seq(float[]) same) { same = Identity(s) }>""",
            "y = ConcatFromSequence<axis=1, new_axis=1>(all)",
        ),
    ],
    ids=["started", "reads-and-prepends", "ragged-columns", "two-ragged-axes", "appends-sometimes"],
)
def test_a_loop_may_do_anything_with_a_sequence(start, step, ending):
    feeds = [{"x": random_array(shape), "turns": np.array(turns)} for shape, turns in [((3, 4), 5), ((2, 1), 1)]]
    assert_matches_reference(looping(start, step, ending), *feeds)


def test_appending_items_of_one_shape_takes_no_read_back():
    assert count_steps(imported(looping("SequenceConstruct(x)", "t = SequenceInsert(s, item)", JOINED)), ReadBack) == 0


def test_items_that_cannot_be_joined_are_an_error():
    model = looping("SequenceEmpty()", LONGER + " t = SequenceInsert(s, piece)", JOINED)
    with compiled(model) as loaded, pytest.raises(Error, match="sizes from 1 to 3 on axis 1"):
        loaded.run({"x": random_array((2, 4)), "turns": np.array(3)})


def test_repeat_interleave_as_torch_exports_it():
    model = model_from_text(f"""(float[b,n] x, int64[n] repeats) => (float[] y) {CONSTANTS} {{
        n = Shape(repeats)  ones = ConstantOfShape<value = int64[1] {{1}}>(n)  none = SequenceEmpty()
        counts = SplitToSequence(repeats, ones)  columns = SplitToSequence<axis=1>(x, ones)  b = Shape<end=1>(x)
        all = Loop(n, yes, none) <body = g (int64 i, bool c, seq(float[]) s) => (bool go, seq(float[]) t) {{
            go = Identity(c)  count = SequenceAt(counts, i)  column = SequenceAt(columns, i)
            shape = Concat<axis=0>(b, count)  piece = Expand(column, shape)  t = SequenceInsert(s, piece) }}>
        y = ConcatFromSequence<axis=1>(all) }}""")
    repeats = [[2, 0, 3, 1], [0], [1]]
    assert_matches_reference(model, *({"x": random_array((3, len(r))), "repeats": np.array(r)} for r in repeats))


def test_a_dynamic_axis_splits_into_unequal_parts():
    model = model_from_text(f"""(float[2,n,3] x, int64[k] lengths) => (float[] y, float[] z, float[] back)
        {CONSTANTS} {{
        pairs = SplitToSequence<axis=1>(x, two)  y = SequenceAt(pairs, last)
        parts = SplitToSequence<axis=1>(x, lengths)  z = SequenceAt(parts, last)
        mapped = SequenceMap<body = g (float[] a) => (float[] b) {{ b = Softmax<axis=1>(a) }}>(parts)
        fewer = SequenceErase(mapped, zero)  back = ConcatFromSequence<axis=1>(fewer) }}""")
    lengths = [[1, 0, 2, 4], [3, 1]]
    assert_matches_reference(model, *({"x": random_array((2, sum(n), 3)), "lengths": np.array(n)} for n in lengths))


def nested(depth, turns):
    """Each level's tensor grows in the innermost loop."""
    nodes = f"w{depth} = Concat<axis=0>(v{depth}, x)"
    for at in range(depth, 0, -1):
        nodes = f"""w{at - 1} = Loop({turns}, yes, v{at - 1}) <body = g{at} (int64 i{at}, bool c{at}, float[?] v{at})
            => (bool go{at}, float[?] w{at}) {{ go{at} = Identity(c{at})  {nodes} }}>"""
    return model_from_text(f"""(float[3] x, int64 turns) => (float[?] w0) <bool yes = {{1}}, int64 once = {{1}}> {{
        v0 = Neg(x)  {nodes} }}""")


def test_nested_loops_are_not_tried_anew_at_each_level(monkeypatch):
    attempts = []
    attempt = loops._attempt
    monkeypatch.setattr(loops, "_attempt", lambda *arguments: attempts.append(1) or attempt(*arguments))
    imported(nested(12, "turns"))
    assert len(attempts) < 2 * 12**2
    assert imported(nested(20, "once")).outputs[0].shape == (6,)  # twice a level would pass the limit on nodes
    assert_matches_reference(nested(3, "turns"), {"x": random_array((3,)), "turns": np.array(2)})
