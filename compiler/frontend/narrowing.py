"""The model's types in 32-bit words: small integers wrap to their own width, and 64-bit ones must fit."""

from __future__ import annotations

import ml_dtypes

from ..ir import expr
from ..ir.expr import Expr, Operand, Term
from ..ir.graph import word_type

OVERFLOW = "a 64-bit integer result does not fit in the 32 bits that WebGPU has"
WORD_RANGE = {"int64": (-(2**31), 2**31 - 1), "int32": (-(2**31), 2**31 - 1), "uint64": (0, 2**32 - 1)}
_GROWING = ("add", "sub", "mul", "neg", "abs", "pow", "shift_left", "div", "not")


def wrap_around(value: Term, dtype: str) -> Term:
    """A word cut to the width of `dtype`, where that is an integer of under 32 bits."""
    if "int" not in dtype or (limits := ml_dtypes.iinfo(dtype)).bits >= 32:
        return value
    return ((expr.cast(value, "int32") - int(limits.min)) & ((1 << int(limits.bits)) - 1)) + int(limits.min)


def arithmetic(op: str, dtype: str, *operands: Operand) -> Term:
    """`expr.apply`, as the model's `dtype` would compute it."""
    result = expr.apply(op, *operands)
    if op not in _GROWING or expr.dtype_of(result) == "index":
        return result
    if dtype not in ("int64", "uint64"):
        return wrap_around(result, dtype)
    if op == "not":
        return expr.checked(result, False, OVERFLOW) if dtype == "uint64" else result
    real = [expr.cast(operand, "float32") for operand in operands]
    if op == "shift_left":
        return unless_overflowed(result, real[0] * expr.apply("exp2", real[1]))
    return result if op == "div" else unless_overflowed(result, expr.apply(op, *real))


def unless_overflowed(result: Term, estimate: Term) -> Term:
    """A wrapped result lies a multiple of 2**32 from the true one, which even a float32 estimate shows."""
    return expr.checked(result, expr.apply("abs", estimate - expr.cast(result, "float32")) < 2.0**30, OVERFLOW)


def convert(value: Term, source: str, target: str) -> Term:
    """An element of the model's type `source` as one of `target`."""
    word = word_type(target)
    if "float" in target:
        return _round(expr.cast(value, word), target)
    result = expr.cast(value, word)
    if target not in ("int64", "uint64") or source == "bool":
        return wrap_around(result, target)
    low, high = WORD_RANGE[target]
    if "float" in source:
        return expr.checked(result, expr.logical_not((value < float(low - 1)) | (value >= float(high + 1))), OVERFLOW)
    if word_type(source) == word or (source.startswith("u") and word == "uint32"):
        return result
    return expr.checked(result, expr.cast(value, "int32") >= 0, OVERFLOW)


def _round(value: Term, dtype: str) -> Term:
    if dtype == "float16":
        return expr.apply("round_to_float16", value)
    if dtype != "bfloat16":
        return value
    assert isinstance(value, Expr)
    bits = expr.bitcast(value, "uint32")
    nearest = (bits + 0x7FFF + (expr.apply("shift_right", bits, 16) & 1)) & 0xFFFF0000
    return expr.select(expr.apply("isnan", value), value, expr.bitcast(expr.wrap(nearest), "float32"))
