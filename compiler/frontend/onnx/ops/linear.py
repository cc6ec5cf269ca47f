"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....ir import expr
from ....ir.expr import Term
from ....ir.program import Attribute
from ...builder import Builder
from ...builder.value import Value
from ..registry import converts
from .elements import Ints, check_choice, fixed_size, refuse_given

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@converts("MatMul")
def matmul(g: Builder, a: Value, b: Value) -> Value:
    return a @ b


@converts("Gemm", since=7)
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    g.require(b.rank == 2 and (a.rank == 2 or g.opset >= 29), "its operands must be matrices")
    if transA and a.rank > 1:
        a = g.transpose(a, [*range(a.rank - 2), -1, -2])
    y = a @ (g.transpose(b) if transB else b)
    y = _scaled(g, y, alpha)
    return y if c is None or beta == 0 else g.conform(y + _scaled(g, c, beta), y.shape)


def _scaled(g: Builder, x: Value, factor: float) -> Value:
    g.require(x.is_float or factor.is_integer(), "integers cannot be scaled by {}", factor)  # type: ignore[arg-type]
    return x if factor == 1 else x * factor


@converts("Conv")
def conv(g: Builder, x: Value, w: Value, bias: Value | None = None, **window: Any) -> Value:
    g.require(x.is_float and w.is_float, "its operands must be floats")
    x, w, shape, attrs = conv_geometry(g, x, w, **window)
    return with_bias(g, g.node("conv", [x, w], shape, **attrs), bias)


def conv_geometry(
    g: Builder,
    x: Value,
    w: Value,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    **others: Any,
) -> tuple[Value, Value, list[Term], dict[str, Attribute]]:
    """The checked operands, the result's shape, and the attributes of a `conv` node."""
    refuse_given(g, **dict.fromkeys(others, True))
    w, strides, dilations, spans = _window(g, x, w, kernel_shape, strides, dilations, auto_pad, group)
    x = g.conform(x, (x.shape[0], w.shape[1] * group, *x.shape[2:]), "the channels of the input and of the weights")
    g.require(expr.eq(w.shape[0] % group, 0), "{} output channels do not make {} groups", w.shape[0], group)
    sizes = x.shape[2:]
    if auto_pad.startswith("SAME"):
        totals = [span - 1 - (size - 1) % stride for size, stride, span in zip(sizes, strides, spans, strict=True)]
        padding = _halves(totals, auto_pad)
    else:
        padding = _explicit(g, pads, len(sizes))
    shape = [x.shape[0], w.shape[0]]
    for axis, (size, stride, span) in enumerate(zip(sizes, strides, spans, strict=True)):
        padded = size + padding[axis] + padding[axis + len(sizes)]
        g.require(padded >= span, "its window of {} is larger than the padded input of {}", span, padded)
        shape.append(expr.ceil_div(size, stride) if auto_pad.startswith("SAME") else (padded - span) // stride + 1)
    return x, w, shape, {"strides": strides, "dilations": dilations, "pads": padding, "groups": group}


@converts("ConvTranspose")
def conv_transpose(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    w, strides, dilations, spans = _window(g, x, w, kernel_shape, strides, dilations, auto_pad, group)
    g.require(x.is_float and w.is_float, "its operands must be floats")
    x = g.conform(x, (x.shape[0], w.shape[0], *x.shape[2:]), "the channels of the input and of the weights")
    g.require(expr.eq(w.shape[0] % group, 0), "{} input channels do not make {} groups", w.shape[0], group)
    sizes, rank = x.shape[2:], x.rank - 2
    extras = output_padding or (0,) * rank
    full = [
        (n - 1) * stride + span + extra for n, stride, span, extra in zip(sizes, strides, spans, extras, strict=True)
    ]
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-rank:] or [size * stride for size, stride in zip(sizes, strides, strict=True)]
        padding = _halves([whole - size for whole, size in zip(full, wanted, strict=True)], auto_pad)
    else:
        padding = _explicit(g, pads, rank)
        wanted = [whole - padding[axis] - padding[axis + rank] for axis, whole in enumerate(full)]
    shape = (x.shape[0], w.shape[1] * group, *wanted)
    y = g.node("conv_transpose", [x, w], shape, strides=strides, dilations=dilations, pads=padding, groups=group)
    return with_bias(g, y, bias)


def _window(
    g: Builder, x: Value, w: Value, kernel_shape: Ints, strides: Ints, dilations: Ints, auto_pad: str, group: int
) -> tuple[Value, Ints, Ints, Ints]:
    """The weights, the strides and dilations with their defaults, and the stretch of input that a window spans."""
    rank = x.rank - 2
    if not 1 <= rank <= 3 or w.rank != x.rank:
        g.refuse(f"convolutions of {x} by {w} are not supported: both need 1 to 3 spatial axes")
    w, kernel = fixed_kernel(g, w, kernel_shape)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    if not len(strides) == len(dilations) == rank or min(*strides, *dilations, *kernel, group) < 1:
        g.refuse("its window, strides, dilations and group must be positive, with one for each spatial axis")
    check_choice(g, "auto_pad", auto_pad, AUTO_PADS)
    return w, strides, dilations, tuple((size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True))


def fixed_kernel(g: Builder, w: Value, kernel_shape: Ints) -> tuple[Value, Ints]:
    w = g.conform(w, (*w.shape[:2], *kernel_shape), "kernel_shape and the weights' sizes") if kernel_shape else w
    return w, tuple(fixed_size(g, size, "the size of its window") for size in w.shape[2:])


def _explicit(g: Builder, pads: Ints, rank: int) -> tuple[Term, ...]:
    if pads and (len(pads) != 2 * rank or min(pads) < 0):
        g.refuse(f"its pads {list(pads)} must be two for each spatial axis, and not negative")
    return pads or (0,) * (2 * rank)


def _halves(totals: Sequence[Term], auto_pad: str) -> tuple[Term, ...]:
    """All starts, then all ends. Only SAME_UPPER puts an odd cell at the end."""
    totals = [expr.maximum(total, 0) for total in totals]
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*smaller, *larger) if auto_pad == "SAME_UPPER" else (*larger, *smaller)


def with_bias(g: Builder, y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + per_channel(g, bias, y)


def per_channel(g: Builder, vector: Value, x: Value) -> Value:
    """A value for each channel of `x`, in a shape that broadcasts against it."""
    return g.reshape(g.conform(vector, x.shape[1:2], "the numbers of channels"), (x.shape[1], *[1] * (x.rank - 2)))
