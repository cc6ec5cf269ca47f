"""Operators that find elements: the extremes, those that are not zero, and those that are distinct."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ....ir import expr
from ....ir.expr import Term
from ....ir.indexing import replaced, unflatten
from ...builder import Builder, Value
from ...builder.loops import loop
from ...builder.rows import along, as_rows, from_rows, over_trailing_axes
from ..registry import converts
from .primitives import counted, last_writers, scatter, sort_key, sorted_positions, true_positions


def _extreme_position(
    op: str, g: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = g.axis(axis, x.rank)
    size = x.shape[axis]
    others = expr.product(replaced(x.shape, axis, 1))
    g.require((size > 0) | expr.eq(others, 0), "an empty axis has no extreme")
    extreme = g.reduce(op, x, [axis], keepdims=True)

    def candidate(*index: Term) -> Term:
        found = expr.eq(x[index], extreme[replaced(index, axis, 0)])
        found = found | expr.apply("isnan", x[index]) if x.is_float else found
        return expr.select(found, index[axis], 0 if select_last_index else size - 1)

    return g.reduce(
        "max" if select_last_index else "min", g.compute(x.shape, "int64", candidate), [axis], bool(keepdims)
    )


converts("ArgMax")(functools.partial(_extreme_position, "max"))
converts("ArgMin")(functools.partial(_extreme_position, "min"))


def _one_at_maximum(g: Builder, x: Value, axis: int) -> Value:
    if x.size == 0:
        return x
    best = _extreme_position("max", g, x, axis=axis)
    return g.compute(x.shape, x.dtype, lambda *index: expr.eq(best[replaced(index, axis, 0)], index[axis]))


@converts("Hardmax")
def hardmax_over_trailing_axes(g: Builder, x: Value, *, axis: int = 1) -> Value:
    return over_trailing_axes(g, x, axis, functools.partial(_one_at_maximum, g))


@converts("Hardmax", since=13)
def hardmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    return _one_at_maximum(g, x, g.axis(axis, x.rank))


@converts("TopK")
def top_k_by_attribute(g: Builder, x: Value, *, k: int, axis: int = -1) -> tuple[Value, Value]:
    return top_k(g, x, g.constant(k, "int64"), axis=axis)


@converts("TopK", since=10)
def top_k(g: Builder, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Value, Value]:
    axis = g.axis(axis, x.rank)
    count, size = g.host_value(k), x.shape[axis]
    g.require((count >= 0) & (count <= size), "k is {}, but the axis has {} elements", count, size)
    rows = as_rows(g, x, axis)
    positions = sorted_positions(g, rows, g.sizes([count])[0], descending=bool(largest))
    values = g.compute(positions.shape, x.dtype, lambda row, j: rows[row, positions[row, j]])
    return from_rows(g, values, x.shape, axis), from_rows(g, positions, x.shape, axis)


@converts("NonZero", since=9)
def non_zero(g: Builder, x: Value) -> Value:
    offsets = true_positions(g, g.cast(x, "bool"))
    shape = [expr.maximum(size, 1) for size in x.shape]

    def element(axis: Term, j: Term) -> Term:
        chosen: Term = 0
        for at, coordinate in enumerate(unflatten(expr.cast(offsets[j], "index"), shape)):
            chosen = expr.select(expr.eq(axis, at), coordinate, chosen)
        return chosen

    return g.compute((x.rank, *offsets.shape), "int64", element)


@converts("Compress", since=9)
def compress(g: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    g.require(condition.rank == 1, "its condition must have one axis")
    x, axis = along(g, x, axis)
    considered = g.slice(condition, 0, 0, expr.minimum(condition.shape[0], x.shape[axis]))
    return g.take(x, true_positions(g, considered), axis)


def _lexical_order(g: Builder, columns: Value) -> Value:
    """The order of a matrix's columns, by one stable sort for each row from the last."""
    depth, count = columns.shape

    def turn(number: Term, carried: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        (order,) = carried
        keys = g.compute((1, count), columns.dtype, lambda _, k: columns[depth - 1 - number, order[k]])
        positions = sorted_positions(g, keys, count)
        return True, [g.compute([count], "int64", lambda k: order[positions[0, k]])], []

    order: Value = loop(g, depth, True, [g.compute([count], "int64", lambda k: k)], turn)[0]
    return order


@converts("Unique", since=11)
def unique(g: Builder, x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    x, axis = along(g, x, axis)
    columns = as_rows(g, x, axis)
    depth, length = columns.shape
    order = _lexical_order(g, columns)

    def starts_group(k: Term) -> Term:
        def differs(row: Term) -> Term:
            return expr.ne(*(sort_key(columns[row, order[at]]) for at in (k, expr.maximum(k - 1, 0))))

        return expr.eq(k, 0) | expr.reduce("max", [depth], differs)

    starts = g.compute([length], "bool", starts_group)
    ranks, count = counted(g, starts)
    # The sort is stable, so each group starts with its first occurrence.
    leaders = last_writers(g, [count], [length], lambda k: expr.select(starts[k], ranks[k] - 1, -1))
    firsts = g.compute([count], "int64", lambda group: order[leaders[group]])
    places = last_writers(g, [length], [length], lambda k: order[k])
    inverse = g.compute([length], "int64", lambda k: ranks[places[k]] - 1)
    if not sorted:
        by_occurrence = g.reshape(sorted_positions(g, g.reshape(firsts, (1, count)), count), [count])
        firsts = g.take(firsts, by_occurrence, 0)
        inverse = g.take(last_writers(g, [count], [count], lambda group: by_occurrence[group]), inverse, 0)
    counts = scatter(g, "sum", g.full([count], 0, "int64"), [length], lambda k: inverse[k], lambda *_: 1)
    return g.take(x, firsts, axis), firsts, inverse, counts
