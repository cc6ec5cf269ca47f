"""Operators that read a picture at computed places: GridSample, AffineGrid, DeformConv and Col2Im."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ....ir import expr
from ....ir.expr import Term
from ....ir.indexing import flatten, unflatten
from ...builder import Builder
from ...builder.value import Value
from ..registry import converts
from .elements import Index, Ints, check_choice, check_rank, inside, real, whole
from .linear import fixed_kernel, with_bias
from .pooling import windows
from .resize import cubic_weight

_OLD_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_FAR = 2.0**30  # coordinates stop here, so that they convert to integers


def _interpolated(mode: str, places: Sequence[Term], read: Callable[[Index], Term], chosen: Index = ()) -> Term:
    """The value between whole coordinates."""
    if len(chosen) == len(places):
        return read(chosen)
    place = expr.clamp(places[len(chosen)], -_FAR, _FAR)
    if mode == "nearest":
        return _interpolated(mode, places, read, (*chosen, whole("round", place)))
    fraction = real(place - expr.apply("floor", place))
    if mode == "linear":
        weights = {0: 1.0 - fraction, 1: fraction}
    else:
        weights = {offset: cubic_weight(fraction - offset, -0.75) for offset in range(-1, 3)}
    low = whole("floor", place)
    return expr.combine(
        "sum", [weight * _interpolated(mode, places, read, (*chosen, low + at)) for at, weight in weights.items()]
    )


def _zero_outside(x: Value, leading: Index, at: Index) -> Term:
    element = x[(*leading, *at)]
    return expr.select(inside(at, x.shape[2:]), element, expr.const(0, element.dtype))


@converts("GridSample", since=16)
def grid_sample(
    g: Builder, x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    mode = _OLD_MODES.get(mode, mode)
    check_choice(g, "mode", mode, ("nearest", "linear", "cubic"))
    check_choice(g, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    g.require(grid.rank == x.rank > 2, "its input and grid must have the same rank, of at least 3")
    sizes = x.shape[2:]
    grid = g.conform(grid, (x.shape[0], *grid.shape[1:-1], len(sizes)), "the sizes of its grid and input")
    source = x if mode == "nearest" or x.is_float else g.cast(x, "float32")

    def place(normalized: Term, size: Term) -> Term:
        if align_corners:
            return (normalized + 1.0) * 0.5 * real(size - 1)
        return real((normalized + 1.0) * real(size) - 1.0) * 0.5

    def padded(at: Term, size: Term) -> Term:
        if padding_mode == "border":
            return expr.clamp(at, 0, size - 1)
        period = expr.maximum(2 * size - 2 if align_corners else 2 * size, 1)
        return expr.minimum(at % period, period - at % period - (0 if align_corners else 1))

    def element(n: Term, c: Term, *at: Term) -> Term:
        def read(pixel: Index) -> Term:
            if padding_mode == "zeros":
                return _zero_outside(source, (n, c), pixel)
            return source[(n, c, *map(padded, pixel, sizes))]

        places = [place(grid[(n, *at, len(sizes) - 1 - axis)], size) for axis, size in enumerate(sizes)]
        return _interpolated(mode, places, read)

    return g.cast(g.compute((*x.shape[:2], *grid.shape[1:-1]), source.dtype, element), x.dtype)


@converts("AffineGrid", since=20)
def affine_grid(g: Builder, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    batch, _, *sizes = g.sizes(g.host_values(size, hint=32))
    rank = len(sizes)
    theta = g.conform(theta, (batch, rank, rank + 1), "the sizes of theta and of the grid")

    def normalized(at: Term, count: Term) -> Term:
        if align_corners:
            return real(2 * at - expr.maximum(count - 1, 1)) / real(expr.maximum(count - 1, 1))
        return real(2 * at + 1 - count) / real(count)

    def element(n: Term, *index: Term) -> Term:
        point = [*list(map(normalized, index, sizes))[::-1], real(1.0)]
        return expr.combine(
            "sum", [theta[n, index[-1], column] * coordinate for column, coordinate in enumerate(point)]
        )

    return g.compute((batch, *sizes, rank), theta.dtype, element)


@converts("DeformConv", since=19)
def deformable_convolution(
    g: Builder,
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    **window: Any,
) -> Value:
    w, kernel = fixed_kernel(g, w, kernel_shape)
    axes = windows(g, x.shape[2:], kernel, **window)
    batch, channels = x.shape[0], g.same(x.shape[1], w.shape[1] * group, "the channels of the input and weights")
    for count, groups in ((w.shape[0], group), (channels, offset_group)):
        g.require(expr.eq(count % groups, 0), "{} channels do not make {} groups", count, groups)
    sizes, taps = [axis.count for axis in axes], expr.product(kernel)
    offset = g.conform(offset, (batch, offset_group * taps * len(axes), *sizes), "the sizes of its offsets and output")
    mask = None if mask is None else g.conform(mask, (batch, offset_group * taps, *sizes), "the sizes of its mask")

    def column(n: Term, c: Term, tap: Term, *at: Term) -> Term:
        shifted = c // (channels // offset_group) * taps + tap
        places = [
            real(axis.source(position, step)) + offset[(n, shifted * len(axes) + number, *at)]
            for number, (axis, position, step) in enumerate(zip(axes, at, unflatten(tap, kernel), strict=True))
        ]
        value = _interpolated("linear", places, lambda pixel: _zero_outside(x, (n, c), pixel))
        return value if mask is None else value * mask[(n, shifted, *at)]

    depth = w.shape[1] * taps
    columns = g.reshape(
        g.compute((batch, channels, taps, *sizes), x.dtype, column), (batch, group, depth, expr.product(sizes))
    )
    y = g.reshape(g.reshape(w, (group, w.shape[0] // group, depth)) @ columns, (batch, w.shape[0], *sizes))
    return with_bias(g, y, bias)


@converts("Col2Im", since=18)
def columns_to_image(g: Builder, x: Value, image_shape: Value, block_shape: Value, **window: Any) -> Value:
    check_rank(g, x, "its input", 3)
    sizes, block = g.sizes(g.host_values(image_shape, hint=32)), g.ints(block_shape, "its block shape")
    axes, taps = windows(g, sizes, block, **window), expr.product(block)
    counts = [axis.count for axis in axes]
    g.same(x.shape[2], expr.product(counts), "the number of its columns and of the picture's blocks")
    g.require(expr.eq(x.shape[1] % taps, 0), "{} rows do not make blocks of {}", x.shape[1], taps)

    def element(n: Term, c: Term, *at: Term) -> Term:
        def contribution(*tap: Term) -> Term:
            starts = [pixel - axis.source(0, step) for axis, pixel, step in zip(axes, at, tap, strict=True)]
            aligned = expr.all_of(expr.eq(start % axis.stride, 0) for axis, start in zip(axes, starts, strict=True))
            position = [start // axis.stride for axis, start in zip(axes, starts, strict=True)]
            value = x[n, c * taps + flatten(tap, block), flatten(position, counts)]
            return expr.select(aligned & inside(position, counts), value, expr.const(0, value.dtype))

        return expr.reduce("max" if x.dtype == "bool" else "sum", block, contribution)

    return g.compute((x.shape[0], x.shape[1] // taps, *sizes), x.dtype, element)
