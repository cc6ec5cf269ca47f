"""Operators that take some of a tensor's elements: Slice, Split and Gather."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ....ir import expr
from ....ir.expr import Term
from ...builder import Builder, Value
from ..registry import converts

_FAR = 2**31 - 1  # no size reaches this, so exporters' INT64_MAX and INT32_MAX both mean the edge


@converts("Gather")
def gather(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.take(x, indices, axis)


@converts("Slice")
def slice_by_attributes(
    g: Builder, x: Value, *, starts: tuple[int, ...], ends: tuple[int, ...], axes: tuple[int, ...] | None = None
) -> Value:
    return _slice(g, x, starts, ends, axes, None)


@converts("Slice", since=10)
def slice_by_inputs(
    g: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    return _slice(
        g,
        x,
        g.host_values(starts, hint=0),
        g.host_values(ends, hint=128),
        None if axes is None else g.ints(axes, "its axes"),
        None if steps is None else g.host_values(steps),
    )


def _slice(
    g: Builder,
    x: Value,
    starts: Sequence[Term],
    ends: Sequence[Term],
    axes: Sequence[int] | None,
    steps: Sequence[Term] | None,
) -> Value:
    chosen = g.axes(range(len(starts)) if axes is None else axes, x.rank)
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(chosen) == len(steps):
        g.refuse("its starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(chosen, starts, ends, steps, strict=True):
        size = x.shape[axis]
        g.require(expr.ne(step, 0), "its step is zero")
        step = expr.clamp(step, -_FAR, _FAR)
        highest = expr.select(step > 0, size, size - 1)
        first = _edge(start, size, 0, highest)
        last = _edge(end, size, expr.select(step > 0, 0, -1), highest)
        distance = expr.select(step > 0, last - first, first - last)
        x = g.slice(x, axis, first, expr.maximum(expr.ceil_div(distance, expr.apply("abs", step)), 0), step)
    return x


def _edge(position: Term, size: Term, lowest: Term, highest: Term) -> Term:
    if isinstance(position, int) and abs(position) >= _FAR:
        return highest if position > 0 else expr.minimum(lowest, highest)
    return expr.clamp(expr.select(position < 0, position + size, position), lowest, highest)


@converts("Split", since=2)
def split_tensor(
    g: Builder,
    x: Value,
    operand: Value | None = None,
    *,
    axis: int = 0,
    split: tuple[int, ...] | None = None,
    num_outputs: int | None = None,
) -> list[Value]:
    size, count = x.shape[g.axis(axis, x.rank)], len(g.output_names)
    lengths: Sequence[Term] | None = split if operand is None else g.host_values(operand)
    if not lengths:
        g.require(num_outputs in (None, count), "num_outputs is not its number of outputs")
        if num_outputs is None:
            g.require(expr.eq(size % count, 0), "the size {} does not split into {} equal parts", size, count)
        part = size // count if num_outputs is None else expr.ceil_div(size, count)
        lengths = [*[part] * (count - 1), part if num_outputs is None else size - part * (count - 1)]
    g.require(len(lengths) == count, "it has {} outputs, but {} lengths", count, len(lengths))
    return split_into(g, x, axis, lengths)


def split_into(g: Builder, x: Value, axis: int, lengths: Sequence[Term]) -> list[Value]:
    size = x.shape[g.axis(axis, x.rank)]
    g.require(expr.eq(sum(lengths), size), "its parts add up to {}, but the axis has {}", sum(lengths), size)
    starts = itertools.accumulate(lengths, initial=0)
    return [g.slice(x, axis, start, length) for start, length in zip(starts, g.sizes(lengths), strict=False)]
