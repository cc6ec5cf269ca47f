"""The model's types in 32-bit words: small integers wrap to their own width, and 64-bit ones must fit."""

from __future__ import annotations

from collections.abc import Iterator

import ml_dtypes

from ...ir import expr
from ...ir.expr import Expr, Operand, Term
from ...ir.graph import word_type

OVERFLOW = "a 64-bit integer result does not fit in the 32 bits that WebGPU has"
DIVISION_BY_ZERO = "an integer is divided by zero"
WORD_RANGE = {"int64": (-(2**31), 2**31 - 1), "int32": (-(2**31), 2**31 - 1), "uint64": (0, 2**32 - 1)}
_GROWING = ("add", "sub", "mul", "neg", "abs", "pow", "shift_left", "div", "not")


def wrap_around(value: Term, dtype: str) -> Term:
    """A word cut to the width of `dtype`, where that is an integer of under 32 bits."""
    if "int" not in dtype or (limits := ml_dtypes.iinfo(dtype)).bits >= 32:
        return value
    return ((expr.cast(value, "int32") - int(limits.min)) & ((1 << int(limits.bits)) - 1)) + int(limits.min)


def demands(op: str, dtype: str, *operands: Operand) -> Iterator[tuple[Term, str]]:
    """What the integer operands of `op` must meet for it to have a result, each with the cause of the error."""
    first, last = operands[0], operands[-1]
    if op in ("div", "rem", "floordiv", "floormod"):
        yield expr.ne(last, 0), DIVISION_BY_ZERO
    if op == "pow":
        yield expr.ne(first, 0) | expr.apply("le", 0, last), DIVISION_BY_ZERO
    if op == "div" and (dtype == "int32" or (dtype == "int64" and expr.dtype_of(expr.apply(op, *operands)) != "index")):
        cause = OVERFLOW if dtype == "int64" else "-2147483648 / -1 does not fit int32"
        yield expr.ne(first, -(2**31)) | expr.ne(last, -1), cause


def castable(value: Expr, dtype: str) -> Term:
    """A float that is about to become an integer of `dtype`. One of under 32 bits wraps, as it does on a CPU."""
    limits = ml_dtypes.iinfo(dtype if ml_dtypes.iinfo(dtype).bits >= 32 else "int32")
    above = value > -1.0 if limits.min == 0 else value >= float(limits.min)
    number = expr.checked(value, expr.eq(value, value), f"NaN has no value as {dtype}")
    return expr.checked(number, above & (value < float(limits.max + 1)), f"a float is beyond the range of {dtype}")


def arithmetic(op: str, dtype: str, *operands: Operand) -> Term:
    """`expr.apply`, as the model's `dtype` would compute it."""
    result = expr.apply(op, *operands)
    if expr.dtype_of(result) in ("int32", "uint32"):
        for condition, cause in demands(op, dtype, *operands):
            result = expr.checked(result, condition, cause)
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
