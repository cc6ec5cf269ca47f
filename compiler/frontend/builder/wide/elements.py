"""One 64-bit element as two expressions, and the elementwise operators on it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ....ir import expr
from ....ir.expr import Expr, Term
from ....ir.graph import word_type
from .. import narrowing

_SIGN = 0x80000000
_PREFIXES = {"float64": "f64", "int64": "i64", "uint64": "u64"}


@dataclass(frozen=True)
class Wide:
    low: Expr
    high: Expr
    dtype: str

    @staticmethod
    def of(low: Term, high: Term, dtype: str) -> Wide:
        return Wide(expr.lift(low, "uint32"), expr.lift(high, "uint32"), dtype)

    def like(self, number: float) -> Wide:
        bits = int(np.array(number, self.dtype).view("uint64"))
        return Wide.of(bits & 0xFFFFFFFF, bits >> 32, self.dtype)

    @property
    def is_float(self) -> bool:
        return self.dtype == "float64"

    @property
    def has_sign(self) -> Term:
        return self.dtype != "uint64" and self.high >= _SIGN

    def call(self, name: str, *others: Wide) -> Wide:
        """A function of `ir.wide_scalars`. A `?` in its name stands for the type."""
        name = name.replace("?", _PREFIXES[self.dtype])
        words = [word for each in (self, *others) for word in (each.low, each.high)]
        return Wide.of(expr.apply(f"{name}_low", *words), expr.apply(f"{name}_high", *words), self.dtype)

    def checked(self, condition: Term, cause: str) -> Wide:
        return Wide.of(expr.checked(self.low, condition, cause), expr.checked(self.high, condition, cause), self.dtype)


def select(condition: Term, a: Wide, b: Wide) -> Wide:
    return Wide.of(expr.select(condition, a.low, b.low), expr.select(condition, a.high, b.high), a.dtype)


def is_nan(a: Wide) -> Term:
    return a.is_float and (a.high & (_SIGN - 1)) | expr.minimum(a.low, 1) > 0x7FF00000


def less(a: Wide, b: Wide) -> Term:
    return expr.ne(a.call("?_less", b).low, 0)


def equal(a: Wide, b: Wide) -> Term:
    same = expr.eq(a.low, b.low) & expr.eq(a.high, b.high)
    if not a.is_float:
        return same
    return (same & expr.logical_not(is_nan(a))) | expr.eq(a.low | b.low | ((a.high | b.high) & (_SIGN - 1)), 0)


def negative(a: Wide) -> Wide:
    return Wide.of(a.low, expr.apply("xor", a.high, _SIGN), a.dtype) if a.is_float else a.like(0).call("u64_sub", a)


def absolute(a: Wide) -> Wide:
    return select(a.has_sign, negative(a), a)


def add(a: Wide, b: Wide) -> Wide:
    return a.call("f64_add" if a.is_float else "u64_add", b)


def subtract(a: Wide, b: Wide) -> Wide:
    return add(a, negative(b)) if a.is_float else a.call("u64_sub", b)


def multiply(a: Wide, b: Wide) -> Wide:
    return a.call("f64_mul" if a.is_float else "u64_mul", b)


def _cut_quotient(a: Wide, b: Wide) -> Wide:
    return a.call("?_div", b).checked(expr.ne(b.low | b.high, 0), narrowing.DIVISION_BY_ZERO)


def divide(a: Wide, b: Wide) -> Wide:
    if a.is_float:
        return a.call("f64_div", b)
    overflows = a.dtype == "int64" and equal(a, a.like(-(2**63))) & equal(b, b.like(-1))
    return _cut_quotient(a, b).checked(expr.logical_not(overflows), f"{-(2**63)} / -1 does not fit int64")


def modulo(a: Wide, b: Wide, *, fmod: int = 0) -> Wide:
    rest = a.call("f64_rem", b) if a.is_float else subtract(a, multiply(_cut_quotient(a, b), b))
    if fmod:
        return rest
    zero = select(b.has_sign, negative(a.like(0)), a.like(0))
    return select(equal(rest, zero), zero, select(expr.eq(rest.has_sign, b.has_sign), rest, add(rest, b)))


def integer_power(a: Wide, b: Wide) -> Wide:
    vanishes = b.has_sign & expr.logical_not(equal(absolute(a), a.like(1)))
    result = select(vanishes, a.like(0), a.call("u64_pow", absolute(b)))
    result = result.checked(expr.logical_not(b.has_sign & equal(a, a.like(0))), narrowing.DIVISION_BY_ZERO)
    # Runtimes differ on a power that wraps. It lies a multiple of 2**64 from the true one, which an estimate shows.
    error = expr.apply("pow", to_word(a, "float32"), to_word(b, "float32")) - to_word(result, "float32")
    return result.checked(expr.apply("abs", error) < 2.0**62, f"a power does not fit {a.dtype}")


def maximum(a: Wide, b: Wide) -> Wide:
    return select(less(a, b) | is_nan(b), b, a)


def minimum(a: Wide, b: Wide) -> Wide:
    return select(less(b, a) | is_nan(b), b, a)


def _rounded(a: Wide) -> Wide:
    """From 2**52 up, a float64 has no fraction."""
    size, whole = absolute(a), a.like(2.0**52)
    size = select(less(size, whole), subtract(add(size, whole), whole), size)
    return select(a.has_sign, negative(size), size)


def _floor(a: Wide) -> Wide:
    return select(less(a, _rounded(a)), subtract(_rounded(a), a.like(1)), _rounded(a))


def _bitwise(op: str, a: Wide, b: Wide) -> Wide:
    return Wide.of(expr.apply(op, a.low, b.low), expr.apply(op, a.high, b.high), a.dtype)


def _shift(a: Wide, b: Wide, *, direction: str) -> Wide:
    return a.call("u64_shift_left" if direction == "LEFT" else "?_shift_right", b)


def _is_inf(a: Wide, *, detect_negative: int = 1, detect_positive: int = 1) -> Term:
    return equal(absolute(a), a.like(np.inf)) & expr.select(a.has_sign, bool(detect_negative), bool(detect_positive))


# By ONNX's names, with its attributes as keywords.
OPERATORS: dict[str, Callable[..., Wide]] = {
    "Add": add, "Sum": add, "Sub": subtract, "Mul": multiply, "Div": divide, "Mod": modulo, "Neg": negative,
    "Abs": absolute, "Max": maximum, "Min": minimum, "BitShift": _shift, "Round": _rounded, "Floor": _floor,
    "Ceil": lambda a: negative(_floor(negative(a))),
    "Sqrt": lambda a: a.call("f64_sqrt"),
    "Reciprocal": lambda a: divide(a.like(1), a),
    "Relu": lambda a: maximum(a, a.like(0)),
    "Sign": lambda a: select(is_nan(a) | equal(a, a.like(0)), a, select(a.has_sign, negative(a.like(1)), a.like(1))),
    "BitwiseNot": lambda a: Wide.of(expr.apply("not", a.low), expr.apply("not", a.high), a.dtype),
    **{f"Bitwise{op.title()}": functools.partial(_bitwise, op) for op in ("and", "or", "xor")},
}  # fmt: skip
TESTS: dict[str, Callable[..., Term]] = {
    "Equal": equal, "Less": less, "IsNaN": is_nan, "IsInf": _is_inf,
    "Greater": lambda a, b: less(b, a),
    "LessOrEqual": lambda a, b: less(a, b) | equal(a, b),
    "GreaterOrEqual": lambda a, b: less(b, a) | equal(a, b),
}  # fmt: skip


def from_word(word: Expr, dtype: str) -> Wide:
    """An element of the model's type `dtype`, in the 64-bit type of its kind."""
    if "float" in dtype:
        return Wide.of(expr.bitcast(word, "uint32"), 0, "float64").call("f64_from_f32")
    if word.dtype != "int32":
        return Wide.of(expr.cast(word, "uint32"), 0, "uint64")
    signs = expr.wrap(expr.apply("shift_right", word, 31))
    return Wide.of(expr.cast(word, "uint32"), expr.cast(signs, "uint32"), "int64")


def convert(a: Wide, dtype: str) -> Wide:
    """To a 64-bit type; or, from a float, to the int64 that a narrower integer is then cut from."""
    if a.is_float == (dtype == "float64"):
        return replace(a, dtype=dtype)
    if not a.is_float:
        return replace(a.call("f64_from_?"), dtype=dtype)
    limits = np.iinfo(dtype if dtype.endswith(("32", "64")) else "int32")
    fits = less(a.like(min(limits.min - 1, np.nextafter(float(limits.min), -np.inf))), a)
    whole = a.call("f64_to_i64").checked(expr.logical_not(is_nan(a)), f"NaN has no value as {dtype}")
    whole = whole.checked(fits & less(a, a.like(limits.max + 1)), f"a float is beyond the range of {dtype}")
    return replace(whole, dtype="uint64" if dtype == "uint64" else "int64")


def to_word(a: Wide, dtype: str) -> Term:
    """As the GPU holds the model's type `dtype`: a float64 is rounded, and a 64-bit integer must fit."""
    if dtype == "bool":
        return expr.logical_not(equal(a, a.like(0)))
    if "float" in dtype:
        single = expr.bitcast(convert(a, "float64").call("f64_to_f32").low, "float32")
        return narrowing.convert(single, "float32", dtype)
    whole = convert(a, dtype) if a.is_float else a
    word = expr.wrap(expr.cast(whole.low, word_type(dtype)))
    if dtype not in _PREFIXES:
        return narrowing.wrap_around(word, dtype)
    return expr.checked(word, expr.eq(from_word(word, dtype).high, whole.high), narrowing.OVERFLOW)
