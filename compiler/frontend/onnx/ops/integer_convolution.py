"""Exact convolution of 8-bit integers: a packed product whose rows are windows of the input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ....ir import expr
from ....ir.expr import Term
from ....ir.indexing import unflatten
from ....ir.program import Shape
from ...builder import Builder, Value
from ..registry import converts
from . import elements, linear
from .integer_products import as_byte, checked_zero_point, pack, packed_product


@dataclass(frozen=True)
class _Windows:
    input: Shape
    kernel: Shape
    output: Shape
    attrs: dict[str, Any]

    def cell(self, position: Shape, tap: Shape) -> tuple[Shape, Term]:
        """Where a tap of the window at an output position falls, and whether that is inside the input."""
        steps = zip(position, self.attrs["strides"], tap, self.attrs["dilations"], self.attrs["pads"], strict=False)
        cell = tuple(at * stride + offset * dilation - pad for at, stride, offset, dilation, pad in steps)
        return cell, elements.inside(cell, self.input)


@converts("ConvInteger", since=10)
def conv_integer(
    g: Builder, x: Value, w: Value, x_zero_point: Value | None = None, w_zero_point: Value | None = None, **window: Any
) -> Value:
    x, w, shape, attrs = linear.conv_geometry(g, x, w, **window)
    x_zero = checked_zero_point(g, x, x_zero_point, ())
    w_zero = g.expand(checked_zero_point(g, w, w_zero_point, w.shape[:1]), w.shape[:1])
    windows = _Windows(x.shape[2:], w.shape[2:], tuple(shape[2:]), attrs)
    # Depthwise layers have nothing to pack: each output reads one channel.
    convolve = _by_element if w.shape[1] == 1 else _by_packed_product
    return convolve(g, x, w, x_zero, w_zero, windows)


def _by_element(g: Builder, x: Value, w: Value, x_zero: Value, w_zero: Value, windows: _Windows) -> Value:
    outputs_a_group = w.shape[0] // windows.attrs["groups"]

    def element(image: Term, channel: Term, *position: Term) -> Term:
        def term(*tap: Term) -> Term:
            cell, inside = windows.cell(position, tap)
            level = x[(image, channel // outputs_a_group, *cell)] - x_zero[()]
            return expr.select(inside, level, 0) * (w[(channel, 0, *tap)] - w_zero[channel])

        return expr.reduce("sum", windows.kernel, term)

    return g.compute((x.shape[0], w.shape[0], *windows.output), "int32", element)


def _by_packed_product(g: Builder, x: Value, w: Value, x_zero: Value, w_zero: Value, windows: _Windows) -> Value:
    groups, rank = windows.attrs["groups"], len(windows.kernel)
    images, inputs, outputs = x.shape[0], w.shape[1], w.shape[0] // groups
    taps, spatial = expr.product(windows.kernel), range(3, 3 + rank)
    grouped = g.reshape(x, (images, groups, inputs, *windows.input))
    left = pack(g, g.transpose(grouped, (0, *spatial, 1, 2)), x_zero, -1)  # [image, cell..., group, word]
    filters = g.transpose(g.reshape(w, (groups, outputs, inputs, taps)), (0, 3, 2, 1))
    right = pack(g, filters, g.reshape(w_zero, (groups, 1, 1, outputs)), 2)  # [group, tap, word, output]
    words = right.words.shape[2]

    def window(group: Term, m: Term, k: Term) -> Term:
        image, *position = unflatten(m, (images, *windows.output))
        cell, inside = windows.cell(tuple(position), unflatten(k // words, windows.kernel))
        return expr.select(inside, left.words[(image, *cell, group, k % words)], as_byte(left.zero[()]) * 0x01010101)

    sums = packed_product(
        g,
        (groups, images * expr.product(windows.output), taps * words, outputs),
        window,
        lambda group, k, n: right.words[group, k // words, k % words, n],
        None if right.has_no_zero else lambda group, n: right.zero[(group, 0, 0, n)[: right.zero.rank]],
    )
    totals = g.reshape(g.reduce("sum", right.centred_sums(g), [1]), (groups, 1, outputs))
    by_group = g.reshape(sums - left.zero * totals, (groups, images, *windows.output, outputs))
    channels_first = g.transpose(by_group, (1, 0, 2 + rank, *range(2, 2 + rank)))
    return g.reshape(channels_first, (images, w.shape[0], *windows.output))
