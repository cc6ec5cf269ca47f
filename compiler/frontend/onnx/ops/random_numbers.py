"""Random operators. A draw is a hash of a seed and the element's position, as `ir/draws.py` defines it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from ....ir import expr
from ....ir.draws import FRACTION_BITS, MIXING, stream_key
from ....ir.expr import Operand, Term
from ....ir.indexing import flatten
from ...builder import Builder, Value
from ..registry import converts
from ..schemas import numpy_type
from .elements import check_rank, real
from .primitives import running


def _mixed(word: Term) -> Term:
    for shift, factor in MIXING:
        word = expr.apply("xor", word, expr.apply("shift_right", word, shift)) * factor
    return word


def _drawn(g: Builder, shape: Sequence[Term], dtype: str, seed: float | None, shaped: Callable[..., Operand]) -> Value:
    """`shaped` of two independent numbers strictly between 0 and 1, for each element."""
    stream: Term = expr.const(stream_key(g.node_path, seed), "uint32")
    if seed is None:
        if g.seed is None:
            g.seed = g.new_value((), "uint32")
        stream = _mixed(_mixed(g.seed[()]) + stream)
    for turn in g.scope.turns:
        stream = _mixed(stream + expr.cast(turn, "uint32"))

    def element(*index: Term) -> Operand:
        counter = _mixed(expr.cast(flatten(index, shape), "uint32") + _mixed(stream))
        words = [_mixed(expr.apply("xor", counter, _mixed(stream + number))) for number in (1, 2)]
        tops = [expr.apply("shift_right", word, 32 - FRACTION_BITS) for word in words]
        return shaped(*((real(top) + 0.5) * 2.0**-FRACTION_BITS for top in tops))

    return g.compute(shape, dtype, element, op="random")


def _fractions(g: Builder, shape: Sequence[Term], seed: float | None) -> Value:
    return _drawn(g, shape, "float32", seed, lambda u, _: u)


@converts("RandomUniform")
def uniform(
    g: Builder, *, shape: Sequence[Term], dtype: int = 1, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Value:
    return g.cast(_drawn(g, shape, "float32", seed, lambda u, _: u * (high - low) + low), numpy_type(dtype))


@converts("RandomNormal")
def normal(
    g: Builder,
    *,
    shape: Sequence[Term],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    def box_muller(u: Term, v: Term) -> Operand:
        radius = expr.apply("sqrt", expr.maximum(expr.apply("log", u) * -2.0, 0.0))
        return radius * expr.apply("cos", v * math.tau) * scale + mean

    return g.cast(_drawn(g, shape, "float32", seed, box_muller), numpy_type(dtype))


def _like(draw: Callable[..., Value], g: Builder, x: Value, *, dtype: int = 0, **attributes: float) -> Value:
    return g.cast(draw(g, shape=x.shape, **attributes), numpy_type(dtype) if dtype else x.dtype)


converts("RandomUniformLike")(functools.partial(_like, uniform))
converts("RandomNormalLike")(functools.partial(_like, normal))


@converts("Bernoulli", since=15)
def bernoulli(g: Builder, x: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    return g.cast(_fractions(g, x.shape, seed) < x, numpy_type(dtype) if dtype else x.dtype)


@converts("Multinomial", since=7)
def multinomial(g: Builder, x: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Value:
    check_rank(g, x, "its input", 2)
    batch, classes = x.shape
    g.require(classes > 0, "it has no classes to draw from")
    chances = g.softmax(x, 1)
    bounds, draws = running(g, "sum", chances), _fractions(g, (batch, sample_size), seed)

    def reached(n: Term, sample: Term, k: Term) -> Term:
        # The last possible class that starts below the draw: rounding can never choose an impossible one.
        start = expr.select(k > 0, bounds[n, expr.maximum(k - 1, 0)], 0.0)
        return expr.select((chances[n, k] > 0.0) & (start <= draws[n, sample]), k, 0)

    return g.reduce("max", g.compute((batch, sample_size, classes), numpy_type(dtype), reached), [2])


@converts("Dropout", since=7)
def dropout_at_inference(g: Builder, x: Value, *, ratio: float = 0.5) -> tuple[Value, Value]:
    return x, g.full(x.shape, 1, "bool" if g.opset >= 10 else x.dtype)


@converts("Dropout", since=12)
def dropout(
    g: Builder, x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int | None = None
) -> tuple[Value, Value]:
    if training is None or (training.recipe is not None and not g.array(training).any()):
        return dropout_at_inference(g, x)
    given = g.constant(0.5, "float32") if ratio is None else g.cast(g.reshape(ratio, ()), "float32")
    rate = g.where(g.reshape(training, ()), given, 0.0)
    rate = g.map(lambda r: expr.checked(r, (r >= 0.0) & (r < 1.0), "its ratio must be at least 0 and below 1"), rate)
    mask = _fractions(g, x.shape, seed) >= rate
    return g.where(mask, x / (1.0 - rate), 0.0), mask
