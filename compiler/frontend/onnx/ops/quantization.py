"""Between real values and quantised levels, with a scale and a zero point a tensor, a slice or a block."""

from __future__ import annotations

import functools
from collections.abc import Callable

import ml_dtypes
import numpy as np
from onnx import TensorProto

from ....ir import expr, recipes
from ....ir.expr import Operand, Term
from ....ir.indexing import Lambda, replaced, unflatten
from ...builder import Builder, Value
from ..registry import converts, converts_microsoft
from ..schemas import numpy_type

_LEVEL_TYPES = ("int2", "uint2", "int4", "uint4", "int8", "uint8", "int16", "uint16")
_MINIFLOATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn")


@converts("QuantizeLinear", since=10)
@converts_microsoft("QuantizeLinear")
def quantize_linear(
    g: Builder,
    x: Value,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = y_zero_point.dtype if y_zero_point is not None else numpy_type(output_dtype or TensorProto.UINT8)
    if dtype not in _LEVEL_TYPES + _MINIFLOATS or (output_dtype and numpy_type(output_dtype) != dtype):
        g.refuse(f"it cannot quantise to {dtype}, or that is not its output_dtype")
    if dtype in _MINIFLOATS and not saturate:
        g.refuse("saturate=0 is not supported, as a GPU need not keep NaN or infinity")

    def spread(parameter: Value) -> Value:
        return _spread(g, g.cast(parameter, "float32"), x, axis, block_size)

    x, scale = g.cast(x, "float32"), spread(y_scale)
    steps = x / scale if x.recipe is not None and scale.recipe is not None else g.map(_steps, x, scale)
    steps = g.cast(g.cast(steps, numpy_type(precision or TensorProto.FLOAT)), "float32")
    if dtype in _MINIFLOATS:
        shifted = steps if y_zero_point is None else steps + spread(y_zero_point)
        return g.map(functools.partial(_nearest_minifloat, dtype), shifted, dtype=dtype)
    levels = g.elementwise("round", steps)
    limits = ml_dtypes.iinfo(dtype)
    return g.cast(
        g.clip(levels if y_zero_point is None else levels + spread(y_zero_point), limits.min, limits.max), dtype
    )


@converts("DequantizeLinear", since=10)
@converts_microsoft("DequantizeLinear")
def dequantize_linear(
    g: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = numpy_type(output_dtype) if output_dtype else x_scale.dtype
    if dtype not in ("float32", "float16", "bfloat16") or x.dtype not in (*_LEVEL_TYPES, *_MINIFLOATS, "int32"):
        g.refuse(f"it cannot dequantise {x.dtype} to {dtype}")
    if x.recipe is not None and x.dtype == "int32":  # a bias, which is no larger as floats
        levels = x if x_zero_point is None else x - _spread(g, x_zero_point, x, axis, block_size)
        real = g.constant(levels.recipe, "float32") if levels.recipe else g.cast(levels, "float32")
        return g.cast(real * _spread(g, g.cast(x_scale, "float32"), x, axis, block_size), dtype)
    scale_at = _parameter_at(g, x_scale, x, axis, block_size)
    zero_at = (lambda *_: 0) if x_zero_point is None else _parameter_at(g, x_zero_point, x, axis, block_size)
    return dequantize(g, x, scale_at, zero_at, dtype)


@converts("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(g: Builder, x: Value) -> tuple[Value, Value, Value]:
    x = g.cast(x, "float32")
    elements = Lambda.over({"i": x.size}, lambda i: x[unflatten(i, x.shape)])
    (found,) = g.operator("quantization_range", {"x": elements}, {"out": ((2,), "float32")})
    # One buffer holds both, since the kernels that read them are short of bindings.
    scale = g.compute((), "float32", lambda: found[0], op="strided_slice")
    zero_point = g.compute((), "uint8", lambda: expr.cast(found[1], "int32"), op="strided_slice")

    def level(*index: Term) -> Term:
        return expr.cast(expr.clamp(expr.apply("round", _steps(x[index], found[0])) + found[1], 0.0, 255.0), "int32")

    return g.compute(x.shape, "uint8", level), scale, zero_point


def dequantize(
    g: Builder, levels: Value, scale_at: Callable[..., Term], zero_at: Callable[..., Operand], dtype: str
) -> Value:
    """Weights stay packed: the passes inline a `dequantize` of weights into whatever reads it."""

    def element(*index: Term) -> Term:
        level, zero = (expr.cast(each, "float32") for each in (levels[index], zero_at(*index)))
        return (level - zero) * scale_at(*index)

    return g.compute(levels.shape, dtype, element, op="map" if levels.recipe is None else "dequantize")


def _parameter_at(g: Builder, parameter: Value, x: Value, axis: int, block: int) -> Callable[..., Term]:
    """The scale or zero point that belongs to each element of `x`."""
    if parameter.size == 1:
        return lambda *_: parameter[(0,) * parameter.rank]
    axis = g.axis(axis, x.rank)
    if block < 0:
        g.refuse(f"its block_size is {block}")
    what = "the sizes of its scale or zero point, and those that the data implies,"
    if block == 0:
        a_slice = g.conform(parameter, [x.shape[axis]], what)
        return lambda *index: a_slice[index[axis]]
    a_block = g.conform(parameter, replaced(x.shape, axis, expr.ceil_div(x.shape[axis], block)), what)
    return lambda *index: a_block[replaced(index, axis, index[axis] // block)]


def _spread(g: Builder, parameter: Value, x: Value, axis: int, block: int) -> Value:
    """The scale or zero point in a shape that broadcasts to that of `x`. It stays a weight if both are."""
    parameter_at = _parameter_at(g, parameter, x, axis, block)
    if parameter.size == 1:
        return g.reshape(parameter, ())
    axis = g.axis(axis, x.rank)
    if block == 0:
        return g.reshape(parameter, replaced((1,) * x.rank, axis, x.shape[axis]))
    if parameter.recipe is None or x.recipe is None:
        return g.compute(x.shape, parameter.dtype, parameter_at)
    return g.constant(recipes.take(parameter.recipe, recipes.constant(np.arange(x.recipe.shape[axis]) // block), axis))


def _steps(x: Term, scale: Term) -> Term:
    """`x / scale`, rounded as on a CPU where it matters, near a half: the remainder from there is found exactly."""
    half = expr.clamp(expr.apply("round", x / scale * 2.0) * 0.5, -65536.0, 65536.0)
    upper_bits = expr.bitcast(expr.wrap(expr.bitcast(expr.wrap(scale), "uint32") & 0xFFFFF000), "float32")
    return half + expr.apply("div", x - half * upper_bits - half * (scale - upper_bits), scale)


def _nearest_minifloat(dtype: str, value: Term) -> Term:
    limits = ml_dtypes.finfo(dtype)
    bounded = expr.wrap(expr.clamp(value, float(limits.min), float(limits.max)))
    power_of_two = expr.bitcast(expr.wrap(expr.bitcast(bounded, "uint32") & 0x7F800000), "float32")
    spacing = expr.maximum(power_of_two, float(limits.smallest_normal)) * float(limits.eps)
    return expr.apply("mul", expr.apply("round", bounded / spacing), spacing)
