"""Pooling over windows and over whole pictures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ....ir import expr
from ....ir.expr import Operand, Term
from ....ir.indexing import flatten
from ....ir.scalars import identity
from ...builder import Builder, Value
from ..registry import converts
from .elements import Index, Ints, check_choice, inside, real
from .linear import AUTO_PADS


@dataclass(frozen=True)
class Window:
    """A window that slides along one axis."""

    size: Term  # of the input
    taps: int
    stride: int
    dilation: int
    before: Term
    after: Term
    count: Term  # of its positions

    def source(self, position: Term, tap: Term) -> Term:
        return position * self.stride + tap * self.dilation - self.before

    def taps_between(self, position: Term, low: Term, high: Term) -> Term:
        start = self.source(position, 0)
        first = expr.maximum(expr.ceil_div(low - start, self.dilation), 0)
        return expr.minimum(expr.ceil_div(high - start, self.dilation), self.taps) - first


def windows(
    g: Builder,
    sizes: Sequence[Term],
    kernel_shape: Ints,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> list[Window]:
    rank = len(sizes)
    strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * (2 * rank)
    check_choice(g, "auto_pad", auto_pad, AUTO_PADS)
    if not len(kernel_shape) == len(strides) == len(dilations) == len(pads) / 2 == rank > 0:
        g.refuse(f"its window, strides, dilations and pads do not fit an input of {rank} spatial axes")
    if min(*kernel_shape, *strides, *dilations) < 1 or min(pads) < 0:
        g.refuse("its window, strides and dilations must be positive, and its pads not negative")
    result = []
    for axis, (size, taps, stride, dilation) in enumerate(zip(sizes, kernel_shape, strides, dilations, strict=True)):
        span = (taps - 1) * dilation + 1
        before: Term = pads[axis] if auto_pad == "NOTSET" else 0
        after: Term = pads[axis + rank] if auto_pad == "NOTSET" else 0
        if auto_pad.startswith("SAME"):
            count = expr.ceil_div(size, stride)
            padding = expr.maximum(span - 1 - (size - 1) % stride, 0)
            before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
            after = padding - before
        else:
            room = size + before + after - span
            count = (expr.ceil_div(room, stride) if ceil_mode else room // stride) + 1
            if ceil_mode:  # a window may not start in the padding at the end
                count = expr.minimum(count, expr.ceil_div(size + before, stride))
            g.require(count > 0, "its window of {} is larger than the padded input of {}", span, room + span)
        result.append(Window(size, taps, stride=stride, dilation=dilation, before=before, after=after, count=count))
    return result


def _over_window(
    combiner: expr.Combiner, axes: Sequence[Window], at: Index, element: Callable[..., Operand], outside: Operand
) -> Term:
    def tap(*taps: Term) -> Term:
        source = [axis.source(position, each) for axis, position, each in zip(axes, at, taps, strict=True)]
        return expr.select(inside(source, [axis.size for axis in axes]), element(*source), outside)

    return expr.reduce(combiner, [axis.taps for axis in axes], tap)


def _pooled(g: Builder, x: Value, axes: Sequence[Window], element: Callable[..., Operand], dtype: str = "") -> Value:
    return g.compute([*x.shape[:2], *(axis.count for axis in axes)], dtype or x.dtype, element, op="pool")


@converts("MaxPool")
def max_pool(g: Builder, x: Value, *, kernel_shape: Ints, storage_order: int = 0, **window: Any) -> tuple[Value, ...]:
    axes = windows(g, x.shape[2:], kernel_shape, **window)
    lowest = identity("max", x.dtype.replace("int64", "int32"))
    y = _pooled(g, x, axes, lambda n, c, *at: _over_window("max", axes, at, lambda *i: x[(n, c, *i)], lowest))
    if not g.wants(1):
        return (y,)
    sizes = x.shape[2:]
    cells = expr.product(sizes)

    def first_maximum(n: Term, c: Term, *at: Term) -> Term:
        def candidate(*source: Term) -> Term:
            own = x[(n, c, *source)]
            is_found = expr.eq(own, y[(n, c, *at)]) | (x.is_float and expr.apply("isnan", own))
            return expr.select(is_found, flatten(source, sizes), cells)

        offset = _over_window("min", axes, at, candidate, cells)
        if storage_order:
            index = [offset // expr.product(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
            offset = flatten(index[::-1], sizes[::-1])
        return (n * x.shape[1] + c) * cells + offset

    return y, _pooled(g, x, axes, first_maximum, "int64")


@converts("AveragePool")
def average_pool(g: Builder, x: Value, *, kernel_shape: Ints, count_include_pad: int = 0, **window: Any) -> Value:
    axes = windows(g, x.shape[2:], kernel_shape, **window)
    if all(axis.taps == axis.size and (axis.before, axis.after, axis.dilation) == (0, 0, 1) for axis in axes):
        return global_average_pool(g, x)
    if count_include_pad and "pads" not in window and any(axis.dilation > 1 for axis in axes):
        # ONNX's own test counts the cells past the input here, and onnxruntime does not.
        fits = expr.all_of(axis.source(axis.count - 1, axis.taps - 1) < axis.size + axis.after for axis in axes)
        cause = "a dilated window reaches past the input, and runtimes disagree on what count_include_pad counts there"
        g.require(fits, cause, remedy="give the node explicit pads: the cells past them then do not count")

    def cells(axis: Window, position: Term) -> Term:
        # What ceil_mode adds past the padding never counts.
        if count_include_pad:
            return axis.taps_between(position, -axis.before, axis.size + axis.after)
        return axis.taps_between(position, 0, axis.size)

    def element(n: Term, c: Term, *at: Term) -> Term:
        count = expr.maximum(expr.product(map(cells, axes, at)), 1)
        return _over_window("sum", axes, at, lambda *i: x[(n, c, *i)], 0.0) / real(count)

    return _pooled(g, x, axes, element)


def _powers(g: Builder, x: Value, p: int) -> Value:
    g.require(p > 0, "p is {}, but must be positive", p)
    return g.elementwise("abs", x) ** p


def _root(g: Builder, x: Value, p: int) -> Value:
    return x if p == 1 else g.elementwise("sqrt", x) if p == 2 else x ** (1 / p)


@converts("LpPool", since=2)
def lp_pool(g: Builder, x: Value, *, kernel_shape: Ints, p: int = 2, **window: Any) -> Value:
    axes, powers = windows(g, x.shape[2:], kernel_shape, **window), _powers(g, x, p)
    sums = _pooled(g, x, axes, lambda n, c, *at: _over_window("sum", axes, at, lambda *i: powers[(n, c, *i)], 0.0))
    return _root(g, sums, p)


@converts("GlobalAveragePool")
def global_average_pool(g: Builder, x: Value) -> Value:
    return g.reduce("mean", x, range(2, x.rank), keepdims=True)


@converts("GlobalMaxPool")
def global_max_pool(g: Builder, x: Value) -> Value:
    return g.reduce("max", x, range(2, x.rank), keepdims=True)


@converts("GlobalLpPool", since=2)
def global_lp_pool(g: Builder, x: Value, *, p: int = 2) -> Value:
    return _root(g, g.reduce("sum", _powers(g, x, p), range(2, x.rank), keepdims=True), p)
