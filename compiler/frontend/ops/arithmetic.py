"""Arithmetic, comparisons and casts: what shape sub-graphs and the spelled-out norms are made of."""

from __future__ import annotations

import functools

from .. import narrowing
from ..builder import Builder
from ..registry import converts
from ..schemas import numpy_type
from ..value import Value

# ONNX's name -> Relax's, and the first opset without the old broadcasting attributes
_BINARY = {
    "Add": ("add", 7), "Sub": ("subtract", 7), "Mul": ("multiply", 7), "Div": ("divide", 7), "Equal": ("equal", 7),
    "Less": ("less", 7), "Greater": ("greater", 7), "LessOrEqual": ("less_equal", 12),
    "GreaterOrEqual": ("greater_equal", 12), "And": ("logical_and", 7), "Or": ("logical_or", 7),
}  # fmt: skip
_UNARY = {
    "Neg": "negative", "Sqrt": "sqrt", "Erf": "erf", "Relu": "relu", "Floor": "floor", "Ceil": "ceil",
    "Not": "logical_not",
}  # fmt: skip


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
        return g.cast(g.cast(base, "float32") ** exponent, base.dtype)
    return g.map(functools.partial(narrowing.arithmetic, "pow", base.dtype), base, g.cast(exponent, base.dtype))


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
    return g.cast(x, dtype)
