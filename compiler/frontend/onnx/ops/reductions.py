"""The Reduce operators."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

from ....ir import expr
from ...builder import Builder, Value
from ..registry import converts
from .elements import Ints
from .shapes import given_axes

Formula: TypeAlias = Callable[[Builder, Value, tuple[int, ...]], Value]  # the reduced axes stay, with size 1


def _plain(op: str) -> Formula:
    return lambda g, x, axes: g.reduce(op, x, axes, keepdims=True)


def _in_float(formula: Formula) -> Formula:
    return lambda g, x, axes: (
        formula(g, x, axes) if x.is_float else g.cast(formula(g, g.cast(x, "float32"), axes), x.dtype)
    )


def _log_sum_exp(g: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    peak = g.map(lambda top: expr.select(expr.apply("isinf", top), 0.0, top), g.reduce("max", x, axes, keepdims=True))
    return g.elementwise("log", _sum(g, g.elementwise("exp", x - peak), axes)) + peak


_sum = _plain("sum")
_FORMULAS: dict[str, Formula] = {
    "ReduceSum": _sum,
    "ReduceMean": _plain("mean"),
    "ReduceProd": _plain("prod"),
    "ReduceMax": _plain("max"),
    "ReduceMin": _plain("min"),
    "ReduceSumSquare": lambda g, x, axes: _sum(g, x * x, axes),
    "ReduceL1": lambda g, x, axes: _sum(g, g.elementwise("abs", x), axes),
    "ReduceL2": _in_float(lambda g, x, axes: g.elementwise("sqrt", _sum(g, x * x, axes))),
    "ReduceLogSum": _in_float(lambda g, x, axes: g.elementwise("log", _sum(g, x, axes))),
    "ReduceLogSumExp": _in_float(_log_sum_exp),
}


def reduced_axes(g: Builder, x: Value, operand: Value | None, axes: Ints | None, noop_with_empty_axes: int) -> Ints:
    given = given_axes(g, operand, axes) or (() if noop_with_empty_axes else range(x.rank))
    return tuple(sorted({g.axis(axis, x.rank) for axis in given}))


def _reduce(
    formula: Formula,
    g: Builder,
    x: Value,
    operand: Value | None = None,
    *,
    axes: tuple[int, ...] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = reduced_axes(g, x, operand, axes, noop_with_empty_axes)
    result = formula(g, x, chosen)
    return result if keepdims else g.reshape(result, [size for axis, size in enumerate(x.shape) if axis not in chosen])


for _name, _formula in _FORMULAS.items():
    converts(_name)(functools.partial(_reduce, _formula))
