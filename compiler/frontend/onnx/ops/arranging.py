"""Operators that put elements in other places: pads, tiles, triangles and blocks of pixels."""

from __future__ import annotations

from collections.abc import Sequence

from ....ir import expr
from ....ir.expr import Term
from ....ir.indexing import replaced
from ...builder import Builder
from ...builder.value import Value, ValueLike
from ..registry import converts
from ..schemas import numpy_type
from .elements import Ints, check_choice, check_rank, inside


@converts("Pad", since=2)
def pad_by_attributes(g: Builder, x: Value, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> Value:
    return pad(g, x, range(x.rank), pads, mode, value)


@converts("Pad", since=11)
def pad_by_inputs(
    g: Builder, x: Value, pads: Value, value: Value | None = None, axes: Value | None = None, *, mode: str = "constant"
) -> Value:
    chosen = range(x.rank) if axes is None else g.axes(g.ints(axes, "its axes"), x.rank)
    fill = 0 if value is None or value.size == 0 else g.reshape(value, ())
    return pad(g, x, chosen, g.host_values(pads, hint=0), mode, fill)


def pad(g: Builder, x: Value, axes: Sequence[int], pads: Sequence[Term], mode: str, fill: ValueLike) -> Value:
    """`pads` are all starts, then all ends. Negative ones crop first."""
    check_choice(g, "mode", mode, ("constant", "reflect", "edge", "wrap"))
    g.require(len(pads) == 2 * len(axes), "it has {} pads for {} axes", len(pads), len(axes))
    margins = {axis: (pads[at], pads[at + len(axes)]) for at, axis in enumerate(axes)}
    margins = {axis: pair for axis, pair in margins.items() if pair != (0, 0)}
    if not margins:
        return x
    shape = [size + sum(margins.get(axis, ())) for axis, size in enumerate(x.shape)]
    if mode == "constant":
        filler = g.lift(fill, x.dtype)

        def element(*index: Term) -> Term:
            source = [at - margins.get(axis, (0, 0))[0] for axis, at in enumerate(index)]
            return expr.select(inside(source, x.shape), x[tuple(source)], filler[()])

        return g.compute(shape, x.dtype, element, op="pad")

    kept = {axis: x.shape[axis] + sum(expr.minimum(end, 0) for end in pair) for axis, pair in margins.items()}
    for axis, size in kept.items():
        g.require((size > 0) | expr.eq(shape[axis], 0), f"an empty axis cannot be padded in the mode {mode}")

    def source(axis: int, at: Term) -> Term:
        if axis not in margins:
            return at
        before = margins[axis][0]
        return _folded(at - expr.maximum(before, 0), expr.maximum(kept[axis], 1), mode) - expr.minimum(before, 0)

    return g.compute(shape, x.dtype, lambda *index: x[tuple(map(source, range(x.rank), index))], op="pad")


def _folded(at: Term, size: Term, mode: str) -> Term:
    """Any coordinate, brought inside `size`."""
    if mode == "edge":
        return expr.clamp(at, 0, size - 1)
    if mode == "wrap":
        return at % size
    period = expr.maximum(2 * size - 2, 1)
    phase = expr.apply("abs", at) % period
    return expr.minimum(phase, period - phase)


@converts("Tile", since=6)
def tile(g: Builder, x: Value, repeats: Value) -> Value:
    counts = g.sizes(g.host_values(repeats))
    g.require(len(counts) == x.rank, "it has {} repeats for {} axes", len(counts), x.rank)
    if all(count == 1 or size == 1 for size, count in zip(x.shape, counts, strict=True)):
        return g.expand(x, counts)

    def source(at: Term, size: Term, count: Term) -> Term:
        return at if count == 1 else at % expr.maximum(size, 1)

    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return g.compute(shape, x.dtype, lambda *index: x[tuple(map(source, index, x.shape, counts))], op="tile")


@converts("Trilu", since=14)
def triangle(g: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    g.require(x.rank >= 2, "its input must have at least two axes")
    diagonal = 0 if k is None else g.host_value(k, hint=0)
    if not isinstance(diagonal, int) or abs(diagonal) >= 2**30:
        diagonal = expr.clamp(diagonal, -x.shape[-2], x.shape[-1])

    def element(*index: Term) -> Term:
        offset = index[-1] - index[-2]
        return expr.select(offset >= diagonal if upper else offset <= diagonal, x[index], expr.const(0, x[index].dtype))

    return g.compute(x.shape, x.dtype, element, op="triu" if upper else "tril")


@converts("EyeLike", since=9)
def eye_like(g: Builder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    check_rank(g, x, "its input", 2)
    return g.compute(x.shape, numpy_type(dtype) if dtype else x.dtype, lambda row, column: expr.eq(column - row, k))


def _check_blocks(g: Builder, x: Value, blocksize: int, mode: str) -> None:
    check_rank(g, x, "its input", 4)
    check_choice(g, "mode", mode, ("DCR", "CRD"))
    g.require(blocksize > 0, "its block size must be positive")


@converts("DepthToSpace")
def depth_to_space(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    _check_blocks(g, x, blocksize, mode)
    batch, channels, height, width = x.shape
    area = blocksize * blocksize
    g.require(expr.eq(channels % area, 0), "{} channels do not make blocks of {}", channels, area)
    depth = channels // area
    if mode == "DCR":
        blocks = g.transpose(g.reshape(x, (batch, blocksize, blocksize, depth, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = g.transpose(g.reshape(x, (batch, depth, blocksize, blocksize, height, width)), (0, 1, 4, 2, 5, 3))
    return g.reshape(blocks, (batch, depth, height * blocksize, width * blocksize))


@converts("SpaceToDepth")
def space_to_depth(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    _check_blocks(g, x, blocksize, mode)
    batch, channels, height, width = x.shape
    for size in (height, width):
        g.require(expr.eq(size % blocksize, 0), "the size {} is not a multiple of the block size {}", size, blocksize)
    rows, columns = height // blocksize, width // blocksize
    blocks = g.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    blocks = g.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return g.reshape(blocks, (batch, channels * blocksize * blocksize, rows, columns))


@converts("ReverseSequence", since=10)
def reverse_sequence(g: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    g.require({batch_axis, time_axis} == {0, 1} and x.rank >= 2, "its batch and time axes must be the first two")
    lengths = g.conform(lengths, [x.shape[batch_axis]], "the batch sizes")

    def element(*index: Term) -> Term:
        length = g.position(lengths[index[batch_axis]], x.shape[time_axis] + 1, "a sequence length", wraps=False)
        time = index[time_axis]
        return x[replaced(index, time_axis, expr.select(time < length, length - 1 - time, time))]

    return g.compute(x.shape, x.dtype, element)


@converts("CenterCropPad", since=18)
def center_crop_pad(g: Builder, x: Value, shape: Value, *, axes: Ints = ()) -> Value:
    chosen, sizes = g.axes(axes or range(x.rank), x.rank), g.host_values(shape)
    g.require(len(sizes) == len(chosen), "it has {} sizes for {} axes", len(sizes), len(chosen))
    growths = [size - x.shape[axis] for axis, size in zip(chosen, sizes, strict=True)]
    starts = [expr.apply("div", growth, 2) for growth in growths]
    return pad(g, x, chosen, [*starts, *(a - b for a, b in zip(growths, starts, strict=True))], "constant", 0)
