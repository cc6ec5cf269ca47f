"""CumSum, CumProd and LogCumSumExp."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ....ir import expr
from ....ir.expr import Term
from ....ir.scalars import identity
from ...builder import Builder, narrowing
from ...builder.rows import as_rows, flipped_if, from_rows
from ...builder.value import HOST_ELEMENTS, Value, fits
from ..registry import converts
from .arranging import pad
from .primitives import running


def _along(g: Builder, x: Value, axis: int, function: Callable[[Value], Value]) -> Value:
    axis = g.axis(axis, x.rank)
    return from_rows(g, function(as_rows(g, x, axis)), x.shape, axis)


def _accumulated(g: Builder, combiner: str, rows: Value) -> Value:
    if combiner == "sum" and rows.is_known and fits(rows.shape, HOST_ELEMENTS):  # offsets, in a shape sub-graph

        def element(row: Term, end: Term) -> Term:
            return expr.combine("sum", [expr.select(k <= end, rows[row, k], 0) for k in range(rows.shape[1])])  # type: ignore[arg-type]

        return g.compute(rows.shape, rows.dtype, element) if rows.size else rows
    totals = running(g, combiner, rows)
    if rows.dtype not in ("int64", "uint64"):
        return totals
    if combiner == "sum":  # the first sum to overflow follows one that is right
        return g.map(lambda reached, last: narrowing.arithmetic("add", rows.dtype, reached - last, last), totals, rows)
    return g.map(narrowing.unless_overflowed, totals, running(g, combiner, g.cast(rows, "float32")))


def _cumulative(combiner: str, g: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    def accumulate(rows: Value) -> Value:
        rows = flipped_if(g, reverse, rows, 1)
        rows = pad(g, rows, [1], [1, -1], "constant", identity(combiner, x.dtype)) if exclusive else rows
        return flipped_if(g, reverse, _accumulated(g, combiner, rows), 1)

    return _along(g, x, g.ints(axis, "its axis")[0], accumulate)


converts("CumSum", since=11)(functools.partial(_cumulative, "sum"))
converts("CumProd", since=26)(functools.partial(_cumulative, "prod"))


@converts("LogCumSumExp", since=29)
def log_cumulative_sum_exp(g: Builder, x: Value, *, axis: int = 0) -> Value:
    return _along(g, x, axis, functools.partial(running, g, "logsumexp"))
