"""Tensors of 64-bit elements.

Such a `Value` is still a tensor of words, which any converter can read: its floats are rounded, and its integers are
checked to fit. Beside that it has `halves`. Whichever of the two forms nothing reads is dropped.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....ir import expr
from ....ir.expr import Expr, Term
from ..core import Builder
from ..loops import loop
from ..rows import as_rows, from_rows
from ..value import Halves, Value, fits
from . import elements
from .elements import Wide

WIDE_TYPES = ("float64", "int64", "uint64")
REMEDY = "if float32 is precise enough, import with --float64-as-float32"
_LARGEST_CONSTANT = 2**22


def halves_of(g: Builder, x: Value) -> tuple[Value, Value]:
    """The low and the high words. A narrower type is widened to the 64-bit one of its kind."""
    if x.halves is not None:
        return x.halves.get()
    if x.recipe is not None and x.dtype in WIDE_TYPES:
        if not fits(x.shape, _LARGEST_CONSTANT):
            g.refuse(f"a {x.dtype} weight has more than the limit of {_LARGEST_CONSTANT:,} elements", REMEDY)
        bits = np.array(g.array(x)).view("uint64")
        return g.constant((bits & 0xFFFFFFFF).astype("uint32")), g.constant((bits >> 32).astype("uint32"))
    if x.dtype == "float64":
        g.refuse("a float64 tensor cannot pass through a loop, a branch or a sequence", REMEDY)
    return (
        g.map(lambda word: elements.from_word(word, x.dtype).low, x, dtype="uint32"),
        g.map(lambda word: elements.from_word(word, x.dtype).high, x, dtype="uint32"),
    )


def joined(g: Builder, low: Value, high: Value, dtype: str) -> Value:
    words = g.map(lambda a, b: elements.to_word(Wide(a, b, dtype), dtype), low, high, dtype=dtype)
    return dataclasses.replace(words, halves=Halves(lambda: (low, high)))


def _wide_type(dtype: str) -> str:
    return "float64" if "float" in dtype else "uint64" if dtype in ("bool", "uint32", "uint64") else "int64"


def _mapper(g: Builder, function: Callable[..., Any], operands: Sequence[Value]) -> Callable[..., Value]:
    parts = [half for each in operands for half in halves_of(g, each)]

    def result(words: Sequence[Expr]) -> Any:
        return function(*map(Wide, words[::2], words[1::2], [_wide_type(each.dtype) for each in operands]))

    return lambda pick, dtype: g.map(lambda *words: pick(result(words)), *parts, dtype=dtype)


def map_wide(g: Builder, function: Callable[..., Wide], *operands: Value, dtype: str = "") -> Value:
    """`g.map` for 64-bit elements."""
    over = _mapper(g, function, operands)
    low, high = over(lambda each: each.low, "uint32"), over(lambda each: each.high, "uint32")
    return joined(g, low, high, dtype or operands[0].dtype)


def map_to_word(g: Builder, function: Callable[..., Term], *operands: Value, dtype: str) -> Value:
    return _mapper(g, function, operands)(lambda word: word, dtype)


def moved(g: Builder, move: Callable[[Value], Value], x: Value) -> Value:
    low, high = map(move, halves_of(g, x))
    return joined(g, low, high, x.dtype)


def cast(g: Builder, x: Value, dtype: str) -> Value:
    if dtype == x.dtype:
        return x
    if dtype in WIDE_TYPES:
        return map_wide(g, lambda a: elements.convert(a, dtype), x, dtype=dtype)
    return map_to_word(g, lambda a: elements.to_word(a, dtype), x, dtype=dtype)


def running(g: Builder, join: Callable[[Wide, Wide], Wide], start: float, x: Value, axis: int) -> Value:
    """Along `axis`: `start`, and then that joined with ever more elements. Each round doubles the reach of all."""
    first = halves_of(g, g.constant(np.array(start, x.dtype)))
    rows = [as_rows(g, half, axis) for half in halves_of(g, x)]
    rows = [g.concat([g.expand(a, (b.shape[0], 1)), b], 1) for a, b in zip(first, rows, strict=True)]
    shape = rows[0].shape

    def turn(number: Term, carried: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        low, high = carried
        reach = sum(expr.select(expr.eq(number, bit), 2**bit, 0) for bit in range(31))

        def element(half: str, row: Term, k: Term) -> Term:
            own, earlier = (Wide(low[row, at], high[row, at], x.dtype) for at in (k, expr.maximum(k - reach, 0)))
            word: Expr = getattr(elements.select(k >= reach, join(earlier, own), own), half)
            return word

        return True, [g.compute(shape, "uint32", functools.partial(element, half)) for half in ("low", "high")], []

    rounds = sum(expr.select(shape[1] > 2**bit, 1, 0) for bit in range(31))
    low, high = (from_rows(g, half, x.shape, axis) for half in loop(g, rounds, True, rows, turn))
    return joined(g, low, high, x.dtype)


def reduce(g: Builder, join: Callable[[Wide, Wide], Wide], start: float, x: Value, axes: Sequence[int]) -> Value:
    """The reduced axes stay, with size 1."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape = [expr.product(x.shape[axis] for axis in group) for group in (kept, axes)]
    rows = moved(g, lambda half: g.reshape(g.transpose(half, [*kept, *axes]), shape), x)
    sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return moved(g, lambda half: g.reshape(g.slice(half, 1, shape[1], 1), sizes), running(g, join, start, rows, 1))


def from_buffer(g: Builder, pairs: Value, dtype: str) -> Value:
    """An input as a runtime uploads it, with each element's two words along a last axis."""
    shape = pairs.shape[:-1]
    low, high = (g.reshape(g.slice(pairs, -1, half, 1), shape) for half in (0, 1))
    return dataclasses.replace(joined(g, low, high, dtype), halves=Halves(lambda: (low, high), is_large=True))


def to_buffer(g: Builder, x: Value) -> Value:
    return g.concat([g.reshape(half, (*x.shape, 1)) for half in halves_of(g, x)], -1)
