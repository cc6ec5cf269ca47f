"""Elementwise functions, remainders and operations on bits."""

from __future__ import annotations

import functools
import operator

import numpy as np

from ....ir import expr
from ....ir.expr import Expr, Term
from ....ir.graph import word_type
from ...builder import Builder, Value, narrowing
from ..registry import converts
from ..schemas import numpy_type
from .elements import check_choice

_BITWISE = {"BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor", "Xor": "xor"}


def _binary(op: str, g: Builder, a: Value, b: Value) -> Value:
    _check_alike(g, a, b)
    return g.map(functools.partial(narrowing.arithmetic, op, a.dtype), a, b)


def _check_alike(g: Builder, a: Value, b: Value) -> None:
    if a.dtype != b.dtype and not (a.is_float and b.is_float):
        g.refuse(f"its operands have different types: {a.dtype}, {b.dtype}")


for _name, _op in _BITWISE.items():
    converts(_name, since=7)(functools.partial(_binary, _op))


@converts("Log1p", since=29)
def log_one_plus(g: Builder, x: Value) -> Value:
    if x.dtype == "float64" and g.float64_as_float32:
        cause = "a float64 is so close to -1 that float32, in which the GPU computes, cannot tell it from -1"
        x = g.map(lambda v: expr.checked(v, expr.ne(v, -1.0), cause), x)
    return g.elementwise("log1p", x)


@converts("Reciprocal")
def reciprocal(g: Builder, x: Value) -> Value:
    return 1.0 / x


@converts("Sign", since=9)
def sign(g: Builder, x: Value) -> Value:
    return g.map(lambda v: expr.select(v > 0, 1, expr.select(v < 0, -1, v)), x)


@converts("Sum", since=6)
def add_all(g: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(operator.add, others, first)


@converts("Mean", since=6)
def mean_of_all(g: Builder, first: Value, *others: Value) -> Value:
    return add_all(g, first, *others) / (1 + len(others))


@converts("Mod", since=10)
def modulo(g: Builder, a: Value, b: Value, *, fmod: int = 0) -> Value:
    check_choice(g, "fmod", fmod, (0, 1))
    return _binary("rem" if fmod else "floormod", g, a, b)


@converts("IsNaN", since=9)
def is_nan(g: Builder, x: Value) -> Value:
    return g.map(lambda v: expr.apply("isnan", v), x, dtype="bool", op="isnan")


@converts("IsInf", since=10)
def is_inf(g: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    def element(v: Expr) -> Term:
        return expr.apply("isinf", v) & expr.select(v < 0.0, bool(detect_negative), bool(detect_positive))

    return g.map(element, x, dtype="bool")


@converts("BitwiseNot", since=18)
def bitwise_not(g: Builder, x: Value) -> Value:
    return g.map(functools.partial(narrowing.arithmetic, "not", x.dtype), x)


@converts("BitShift", since=11)
def bit_shift(g: Builder, x: Value, counts: Value, *, direction: str) -> Value:
    check_choice(g, "direction", direction, ("LEFT", "RIGHT"))
    _check_alike(g, x, counts)
    bits = np.iinfo(x.dtype).bits

    def element(v: Expr, count: Expr) -> Term:
        if direction == "RIGHT":
            return expr.apply("shift_right", v, count)
        return expr.select((count >= 0) & (count < bits), narrowing.arithmetic("shift_left", x.dtype, v, count), 0)

    return g.map(element, x, counts)


@converts("BitCast", since=26)
def bit_cast(g: Builder, x: Value, *, to: int) -> Value:
    dtype = numpy_type(to)
    if dtype == x.dtype:
        return x
    widths = {np.dtype(each).itemsize * 8 for each in (x.dtype, dtype)}
    if len(widths) > 1:
        g.refuse(f"{x.dtype} and {dtype} differ in width")
    if "float" not in x.dtype + dtype:
        return g.cast(x, dtype)
    if widths != {32}:
        g.refuse(f"the bits of {x.dtype if x.is_float else dtype} cannot be reinterpreted, only those of float32")
    return g.map(lambda v: expr.bitcast(v, word_type(dtype)), x, dtype=dtype)
