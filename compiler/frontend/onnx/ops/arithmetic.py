"""Arithmetic, comparisons and casts: what shape sub-graphs and the spelled-out norms are made of."""

from __future__ import annotations

import functools

import ml_dtypes
import numpy as np

from ....ir import expr
from ....ir.expr import Expr, Term
from ...builder import Builder, Value, narrowing
from ...builder.arithmetic import OF_FLOATS
from ..registry import converts
from ..schemas import numpy_type

# ONNX's name -> the builder's, and the first opset without the old broadcasting attributes
_BINARY = {
    "Add": ("add", 7), "Sub": ("subtract", 7), "Mul": ("multiply", 7), "Div": ("divide", 7), "Equal": ("equal", 7),
    "Less": ("less", 7), "Greater": ("greater", 7), "LessOrEqual": ("less_equal", 12),
    "GreaterOrEqual": ("greater_equal", 12), "And": ("logical_and", 7), "Or": ("logical_or", 7),
}  # fmt: skip
_UNARY = {"Neg": "negative", "Not": "logical_not"} | {
    op.title(): op for op in ("abs", "relu", "floor", "ceil", "round", *OF_FLOATS) if op not in ("rsqrt", "log1p")
}


def _binary(op: str, g: Builder, a: Value, b: Value) -> Value:
    return g.elementwise(op, a, b)


def _unary(op: str, g: Builder, x: Value) -> Value:
    return g.elementwise(op, x)


for _name, (_op, _since) in _BINARY.items():
    converts(_name, since=_since)(functools.partial(_binary, _op))
for _name, _op in _UNARY.items():
    converts(_name)(functools.partial(_unary, _op))


@converts("Min")
def minimum(g: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(g.minimum, others, first)


@converts("Max")
def maximum(g: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(g.maximum, others, first)


@converts("Where", since=9)
def where(g: Builder, condition: Value, x: Value, y: Value) -> Value:
    return g.where(condition, x, y)


@converts("Pow", since=7)
def power(g: Builder, base: Value, exponent: Value) -> Value:
    if base.is_float:
        return base ** (exponent if exponent.is_float else g.cast(exponent, "float32"))
    if exponent.is_float:
        return g.map(_integer_power, base, g.cast(exponent, "float32"))
    return g.map(functools.partial(narrowing.arithmetic, "pow", base.dtype), base, g.cast(exponent, base.dtype))


def _integer_power(base: Expr, exponent: Expr) -> Term:
    """Exact where the exponent is whole. ONNX computes it in floats, so a result that does not fit is an error."""
    real = expr.wrap(narrowing.castable(expr.wrap(expr.apply("pow", expr.cast(base, "float32"), exponent)), "int64"))
    is_whole = expr.eq(exponent, expr.apply("trunc", exponent)) & (expr.apply("abs", exponent) < 2.0**31)
    exact = narrowing.arithmetic("pow", "int64", base, expr.cast(exponent, "int32"))
    return expr.select(is_whole, exact, narrowing.convert(real, "float32", "int64"))


@converts("Cast", since=6)
def cast(g: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _cast(g, x, numpy_type(to))


@converts("CastLike", since=15)
def cast_like(g: Builder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _cast(g, x, like.dtype)


def _cast(g: Builder, x: Value, dtype: str) -> Value:
    """`saturate` and `round_mode` concern only the floats of 8 bits and fewer."""
    if dtype != x.dtype and dtype.startswith(("float8", "float6_", "float4")):
        g.refuse(f"casts to {dtype} are not supported")
    return g.cast(_castable(g, x, dtype) if x.is_float and "int" in dtype else x, dtype)


def _castable(g: Builder, x: Value, dtype: str) -> Value:
    if x.recipe is None:
        return g.map(lambda v: narrowing.castable(v, dtype), x)
    array = g.array(x).astype("float64")
    limits = ml_dtypes.iinfo(dtype if ml_dtypes.iinfo(dtype).bits >= 32 else "int32")
    wrong = array[~((np.trunc(array) >= limits.min) & (array < limits.max + 1))]
    g.require(not wrong.size, f"the constant {wrong[0] if wrong.size else ''} has no value as {dtype}")
    return x
