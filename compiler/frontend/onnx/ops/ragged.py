"""Cutting a tensor into pieces whose number and lengths wait for run time, and joining such pieces."""

from __future__ import annotations

from ....ir import expr
from ....ir.expr import Term
from ....ir.indexing import flatten
from ...builder import Builder
from ...builder.value import RaggedSequence, StackedSequence, Value
from ..packing import Layout, item_shape
from .primitives import running


def split_ragged(g: Builder, x: Value, axis: int, lengths: Value) -> RaggedSequence:
    """`lengths` are int32, and add up to the axis."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    outer, inner = expr.product(before), expr.product(after)
    table, sizes = g.unsqueeze(lengths, [1]), (*before, None, *after)
    if outer == 1:
        return RaggedSequence(g.reshape(x, [x.size]), table, sizes)
    starts, spans = _pieces(g, lengths, size)
    source = g.reshape(x, (outer, size, inner))

    def element(block: Term, row: Term, column: Term) -> Term:
        # A piece takes as many blocks of the result as it has positions on the axis.
        start, length = expr.cast(starts[block], "index"), expr.maximum(expr.cast(spans[block], "index"), 1)
        within = expr.maximum(block - start, 0) * outer + row
        return source[within // length, start + within % length, column]

    return RaggedSequence(g.reshape(g.compute((size, outer, inner), x.dtype, element), [x.size]), table, sizes)


def join_ragged(g: Builder, sequence: RaggedSequence, axis: int | None) -> Value | StackedSequence:
    """The items joined along `axis`. Where it is None or they all have one size there, they are only stacked."""
    table, axes = sequence.table, Layout("", sequence.sizes).ragged_axes
    summary = g.concat([g.reduce(op, table, [0]) for op in ("sum", "min", "max")], 0)
    found = g.host_values(summary, low=0)
    totals, least, most = (found[at : at + len(axes)] for at in range(0, len(found), len(axes)))
    for each, low, high in zip(axes, least, most, strict=True):
        if each != axis:
            g.require(expr.eq(low, high), f"its items have sizes from {{}} to {{}} on axis {each}", low, high)
    shape = item_shape(sequence, most)
    if axis is None or axis not in axes:
        return StackedSequence(g.reshape(sequence.elements, [table.shape[0], *shape]))
    shape[axis] = size = totals[axes.index(axis)]
    outer, inner = expr.product(shape[:axis]), expr.product(shape[axis + 1 :])
    if outer == 1:
        return g.reshape(sequence.elements, shape)
    starts, spans = _pieces(g, g.reshape(g.slice(table, 1, axes.index(axis), 1), table.shape[:1]), size)

    def element(*index: Term) -> Term:
        row, at, column = (
            flatten(index[:axis], shape[:axis]),
            index[axis],
            flatten(index[axis + 1 :], shape[axis + 1 :]),
        )
        start, length = expr.cast(starts[at], "index"), expr.cast(spans[at], "index")
        return sequence.elements[(start * outer + row * length + at - start) * inner + column]

    return g.compute(shape, sequence.elements.dtype, element)


def _pieces(g: Builder, lengths: Value, size: Term) -> tuple[Value, Value]:
    """For each position below `size`: where its piece starts, and the piece's length."""
    ends, count = running(g, "sum", g.unsqueeze(lengths, [0])), lengths.shape[0]

    def owner(at: Term) -> Term:
        return expr.reduce("sum", [count], lambda k: expr.cast(ends[0, k] <= at, "int32"))

    owners = g.compute([size], "int32", owner)
    spans = g.compute([size], "int32", lambda at: lengths[owners[at]])
    return g.compute([size], "int32", lambda at: ends[0, owners[at]] - lengths[owners[at]]), spans
