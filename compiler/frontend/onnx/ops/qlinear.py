"""Operators that take and give quantised tensors. Products stay in integers; the rest go through real values."""

from __future__ import annotations

import functools
from typing import Any

from ...builder import Builder, Value
from ..registry import converts, converts_microsoft
from .elements import Ints, standard
from .integer_convolution import conv_integer
from .integer_products import matmul_integer
from .linear import per_channel, with_bias
from .quantization import dequantize_linear, dynamic_quantize_linear, quantize_linear


@converts("QLinearMatMul", since=10)
def qlinear_matmul(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    a_scale = g.unsqueeze(a_scale, [1]) if a_scale.rank == 1 and a.rank > 1 and b.rank > 1 else a_scale
    return _requantized(g, matmul_integer(g, a, b, a_zero, b_zero), a_scale, b_scale, y_scale, y_zero)


@converts("QLinearConv", since=10)
@converts_microsoft("QLinearConv")
def qlinear_conv(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Value:
    sums = with_bias(g, conv_integer(g, _channels_first(g, x, channels_last), w, x_zero, w_zero, **window), bias)
    w_scale = w_scale if w_scale.size == 1 else per_channel(g, w_scale, sums)
    return _channels_restored(g, _requantized(g, sums, x_scale, w_scale, y_scale, y_zero), channels_last)


@converts_microsoft("QGemm")
def qgemm(
    g: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    g.require(a.rank == b.rank == 2, "its operands must be matrices")
    sums = matmul_integer(g, g.transpose(a) if transA else a, g.transpose(b) if transB else b, a_zero, b_zero)
    sums = sums if c is None else g.conform(sums + c, sums.shape)
    if y_scale is None:
        return _scaled(g, sums, a_scale * alpha * b_scale)
    return _requantized(g, sums, a_scale * alpha, b_scale, y_scale, y_zero)


@converts_microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(
    g: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = _scaled(g, matmul_integer(g, a, b, a_zero, b_zero), g.cast(a_scale, "float32") * b_scale)
    return g.cast(y if bias is None else y + bias, a_scale.dtype)


@converts_microsoft("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    g: Builder, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    levels, a_scale, a_zero = dynamic_quantize_linear(g, a)
    return matmul_integer_to_float(g, levels, b, a_scale, b_scale, a_zero, b_zero, bias)


def _elementwise(op: str, count: int, g: Builder, *operands: Value) -> Value:
    return _in_real_values(g, op, operands[: 3 * count], operands[3 * count :])


for _op, _count in (("Add", 2), ("Mul", 2), ("Sigmoid", 1)):
    converts_microsoft(f"QLinear{_op}")(functools.partial(_elementwise, _op, _count))


@converts_microsoft("QLinearLeakyRelu")
def qlinear_leaky_relu(g: Builder, *operands: Value, alpha: float = 0.01) -> Value:
    return _in_real_values(g, "LeakyRelu", operands[:3], operands[3:], alpha=alpha)


@converts_microsoft("QLinearSoftmax")
def qlinear_softmax(g: Builder, *operands: Value, opset: int, axis: int = -1) -> Value:
    return _in_real_values(g, "Softmax", operands[:3], operands[3:], opset=opset, axis=axis)


@converts_microsoft("QLinearConcat")
def qlinear_concat(g: Builder, *operands: Value, axis: int) -> Value:
    return _in_real_values(g, "Concat", operands[2:], operands[:2], axis=axis)


@converts_microsoft("QLinearWhere")
def qlinear_where(g: Builder, condition: Value, *operands: Value) -> Value:
    if_true, if_false = dequantize_linear(g, *operands[:3]), dequantize_linear(g, *operands[3:6])
    return quantize_linear(g, g.where(condition, if_true, if_false), *operands[6:])


def _pool(op: str, g: Builder, x: Value, *parameters: Value, channels_last: int = 0, **window: Ints) -> Value:
    operands = (_channels_first(g, x, channels_last), *parameters[:2])
    return _channels_restored(g, _in_real_values(g, op, operands, parameters[2:], **window), channels_last)


for _op in ("AveragePool", "GlobalAveragePool"):
    converts_microsoft(f"QLinear{_op}")(functools.partial(_pool, _op))


def _in_real_values(
    g: Builder, op: str, operands: tuple[Value, ...], result: tuple[Value, ...], opset: Any = 17, **attributes: Any
) -> Value:
    """ONNX's `op`, where each operand is levels, a scale and a zero point, and `result` is the last two."""
    if not result:
        g.refuse("it lacks an operand")
    real = [dequantize_linear(g, *operands[start : start + 3]) for start in range(0, len(operands), 3)]
    zero = result[1] if len(result) > 1 and result[1] is not None else g.constant(0, operands[0].dtype)
    return quantize_linear(g, standard(g, op, opset, *real, **attributes), result[0], zero)


def _scaled(g: Builder, sums: Value, scale: Value) -> Value:
    return g.conform(g.cast(sums, "float32") * (g.reshape(scale, ()) if scale.size == 1 else scale), sums.shape)


def _requantized(
    g: Builder, sums: Value, a_scale: Value, b_scale: Value, y_scale: Value, y_zero: Value | None
) -> Value:
    """The scales are joined first, as onnxruntime joins them, so that the same values round the same way."""
    g.require(y_scale.size == 1, "its result must have one scale")
    steps = _scaled(g, sums, g.cast(a_scale, "float32") * b_scale / y_scale)
    return quantize_linear(g, steps, g.constant(1, "float32"), y_zero)


def _channels_first(g: Builder, x: Value, channels_last: int) -> Value:
    return g.transpose(x, (0, -1, *range(1, x.rank - 1))) if channels_last else x


def _channels_restored(g: Builder, y: Value, channels_last: int) -> Value:
    return g.transpose(y, (0, *range(2, y.rank), 1)) if channels_last else y
