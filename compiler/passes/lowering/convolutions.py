"""Every convolution as the one 2-D, channels-last kind, or as a matmul where no windows overlap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...ir import expr
from ...ir.expr import Term
from ...ir.graph import Node, Tensor
from ...ir.indexing import Lambda, flatten, unflatten
from ...ir.program import Attribute
from ..statements import Statements


@dataclass(frozen=True)
class _Window:
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[Term]  # all starts, then all ends
    groups: int


def lower_conv(into: Statements, node: Node, **attrs: Any) -> None:
    x, w = node.inputs
    _convolve(into, x, w, node.output, _Window(**attrs))


def _convolve(into: Statements, x: Tensor, w: Tensor, output: Tensor, window: _Window) -> None:
    batch, channels, *space = output.shape
    steps = zip(w.shape[2:], window.strides, window.dilations, strict=True)
    is_tiling = all(size == 1 or (size == stride and gap == 1) for size, stride, gap in steps)
    if window.groups == 1 and is_tiling and all(pad == 0 for pad in window.pads):
        out = _as_matmul(into, x, w, output, window.strides)
    else:
        out = _as_planar(into, x, w, output, window)
    last = len(space) + 1
    into.permute(into.reshape(out, into.tensor((batch, *space, channels))), (0, last, *range(1, last)), output)


def _as_matmul(into: Statements, x: Tensor, w: Tensor, output: Tensor, strides: Sequence[int]) -> Tensor:
    batch, channels, *space = output.shape
    _, inputs, *window = w.shape

    def tap(k: Term) -> tuple[Term, ...]:
        if inputs % 4 != 0:  # a picture as users give it, whose rows are contiguous
            return unflatten(k, (inputs, *window))
        *offsets, channel = unflatten(k, (*window, inputs))
        return channel, *offsets

    def patch(_: Term, m: Term, k: Term) -> Term:
        n, *position = unflatten(m, (batch, *space))
        channel, *offsets = tap(k)
        return x.at(n, channel, *(at * step + by for at, step, by in zip(position, strides, offsets, strict=True)))

    rows, depth = batch * expr.product(space), inputs * expr.product(window)
    reads = {
        "a": Lambda.over({"batch": 1, "m": rows, "k": depth}, patch),
        "b": Lambda.over({"batch": 1, "k": depth, "n": channels}, lambda _, k, n: w.at(n, *tap(k))),
    }
    return into.operator("matmul", reads, (1, rows, channels), {}, repeated=("a", "b"))


def _as_planar(into: Statements, x: Tensor, w: Tensor, output: Tensor, window: _Window) -> Tensor:
    """One axis becomes a picture of height 1. Axes before the last two join the batch, and their taps the channels."""
    batch, channels, *space = output.shape
    strides, dilations, starts = window.strides, window.dilations, window.pads[: len(space)]
    outer = max(len(space) - 2, 0)
    real = len(space) - outer
    planes, taps = space[:outer], w.shape[2 : 2 + outer]

    def planar(sizes: Sequence[Term], filler: int) -> tuple[Term, ...]:
        return (filler, *sizes)[-2:]

    def picture(n: Term, row: Term, column: Term, c: Term) -> Term:
        sample, *plane = unflatten(n, (batch, *planes))
        channel, *tap = unflatten(c, (x.shape[1], *taps))
        depth = [plane[i] * strides[i] + tap[i] * dilations[i] - starts[i] for i in range(outer)]
        inside = expr.all_of((at >= 0) & (at < x.shape[2 + i]) for i, at in enumerate(depth))
        return expr.select(inside, x.at(sample, channel, *depth, *(row, column)[-real:]), 0.0)

    def weight(ky: Term, kx: Term, ci: Term, co: Term) -> Term:
        return w.at(co, *unflatten(ci, (w.shape[1], *taps)), *(ky, kx)[-real:])

    count, depth_taps = batch * expr.product(planes), expr.product(taps)
    (height, width), (rows, columns) = planar(x.shape[2:], 1), planar(w.shape[2:], 1)
    reads = {
        "x": Lambda.over({"n": count, "y": height, "x": width, "c": x.shape[1] * depth_taps}, picture),
        "w": Lambda.over({"ky": rows, "kx": columns, "ci": w.shape[1] * depth_taps, "co": channels}, weight),
    }
    attrs: dict[str, Attribute] = {
        "strides": planar(strides, 1),
        "dilations": planar(dilations, 1),
        "pads": planar(starts, 0),
        "groups": window.groups,
    }
    return into.operator("conv", reads, (count, *planar(space, 1), channels), attrs, repeated=("x", "w"))


def lower_conv_transpose(
    into: Statements, node: Node, *, strides: Sequence[int], dilations: Sequence[int], pads: Sequence[Term], groups: int
) -> None:
    """Each phase of the stride is an ordinary convolution with its own taps, so no inserted zero is multiplied."""
    x, w = node.inputs
    batch, channels, *space = node.output.shape
    rank = len(space)
    inputs, outputs = x.shape[1] // groups, channels // groups
    reach = [(size - 1) * gap + 1 for size, gap in zip(w.shape[2:], dilations, strict=True)]
    taps = [expr.ceil_div(size, stride) for size, stride in zip(reach, strides, strict=True)]
    phased = (groups, *strides, outputs)

    def weight(co: Term, ci: Term, *tap: Term) -> Term:
        group, *phase, channel = unflatten(co, phased)
        at = [phase[i] + (taps[i] - 1 - tap[i]) * strides[i] for i in range(rank)]
        exists = expr.all_of((at[i] < reach[i]) & expr.eq(at[i] % dilations[i], 0) for i in range(rank))
        return expr.select(exists, w.at(group * inputs + ci, channel, *(at[i] // dilations[i] for i in range(rank))), 0)

    weights = into.map(into.tensor((expr.product(phased), inputs, *taps)), weight)
    steps = [expr.maximum(expr.ceil_div(space[i] + pads[i], strides[i]), 0) for i in range(rank)]
    phases = into.tensor((batch, expr.product(phased), *steps))
    before = [size - 1 for size in taps]
    after = [steps[i] - x.shape[2 + i] for i in range(rank)]
    _convolve(into, x, weights, phases, _Window((1,) * rank, (1,) * rank, (*before, *after), groups))

    def interleaved(n: Term, co: Term, *position: Term) -> Term:
        at = [position[i] + pads[i] for i in range(rank)]
        channel = flatten((co // outputs, *(at[i] % strides[i] for i in range(rank)), co % outputs), phased)
        value = phases.at(n, channel, *(at[i] // strides[i] for i in range(rank)))
        return expr.select(expr.all_of(each >= 0 for each in at), value, 0)

    into.map(node.output, interleaved)
