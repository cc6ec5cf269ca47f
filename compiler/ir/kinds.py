"""What the main kinds of kernel compute: each definition gives `out` at its coordinates, from the read hooks.

The definitions are the plain kernels that tuned ones are compared with. A `map` has no reads: its one write hook,
`out(i)`, is the whole computation. Special kinds (sorting, scattering) are defined by their own families.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import cast

from . import expr
from .expr import Term
from .program import Kernel

MASKED = -1e20  # an ordinary score added to less than this rounds away

Definition = Callable[..., Term]
DEFINITIONS: dict[str, Definition] = {}
OUTPUT_AXES: dict[str, tuple[str, ...]] = {}  # the names of each kind's coordinates; other kinds have i0, i1, ...


def _defines(function: Definition) -> Definition:
    DEFINITIONS[function.__name__] = function
    OUTPUT_AXES[function.__name__] = tuple(inspect.signature(function).parameters)[1:]
    return function


def integers(kernel: Kernel, name: str) -> tuple[int, ...]:
    return cast("tuple[int, ...]", kernel.attrs[name])


def number(kernel: Kernel, name: str) -> float:
    return cast("float", kernel.attrs[name])


@_defines
def matmul(kernel: Kernel, batch: Term, m: Term, n: Term) -> Term:
    """Reads a(batch, m, k) and b(batch, k, n). A weight b is stored [k, n]."""
    a, b = kernel.reads["a"], kernel.reads["b"]
    return expr.reduce("sum", [a.shape[2]], lambda k: a(batch, m, k) * b(batch, k, n))


@_defines
def packed_matmul(kernel: Kernel, batch: Term, m: Term, n: Term) -> Term:
    """Reads a(batch, m, k) and b(batch, k, n), words of four signed bytes, and perhaps b_zero(batch, n). Exact."""
    a, b = kernel.reads["a"], kernel.reads["b"]
    zero = kernel.reads["b_zero"](batch, n) if "b_zero" in kernel.reads else 0

    def byte(word: Term, position: Term) -> Term:
        return expr.apply("shift_right", expr.apply("shift_left", expr.cast(word, "int32"), position * 8), 24)

    return expr.reduce("sum", [a.shape[2], 4], lambda k, i: byte(a(batch, m, k), i) * (byte(b(batch, k, n), i) - zero))


@_defines
def conv(kernel: Kernel, n: Term, y: Term, x: Term, co: Term) -> Term:
    """Reads x(n, y, x, c) and w(ky, kx, ci, co), which as a weight is stored in that order; ci counts within a group.

    `strides` and `dilations` are pairs of ints, `pads` is (top, left) and may be symbolic, `groups` is an int.
    """
    picture, weights = kernel.reads["x"], kernel.reads["w"]
    _, height, width, _ = picture.shape
    *window, outputs = weights.shape
    (step_y, step_x), (gap_y, gap_x) = integers(kernel, "strides"), integers(kernel, "dilations")
    top, left = cast("tuple[Term, Term]", kernel.attrs["pads"])
    groups = cast("int", kernel.attrs["groups"])
    first_channel = co // (outputs // groups) * window[2]

    def tap(ky: Term, kx: Term, ci: Term) -> Term:
        row, column = y * step_y + ky * gap_y - top, x * step_x + kx * gap_x - left
        inside = expr.all_of([row >= 0, row < height, column >= 0, column < width])
        return expr.select(inside, picture(n, row, column, first_channel + ci), 0.0) * weights(ky, kx, ci, co)

    return expr.reduce("sum", window, tap)


@_defines
def reduce(kernel: Kernel, row: Term) -> Term:
    """Reads x(row, k), and joins each row with `combiner`."""
    x = kernel.reads["x"]
    return expr.reduce(cast("expr.Combiner", kernel.attrs["combiner"]), [x.shape[1]], lambda k: x(row, k))


@_defines
def softmax(kernel: Kernel, row: Term, column: Term) -> Term:
    """Reads x(row, k); gives the logarithm with `log`."""
    x = kernel.reads["x"]
    peak = expr.reduce("max", [x.shape[1]], lambda k: x(row, k))
    if kernel.attrs["log"]:  # the peak's own 1 is kept out of the sum, so that a result near zero keeps its digits

        def is_peak(k: Term) -> Term:
            return expr.eq(x(row, k) - peak, 0.0)

        ties = expr.reduce("sum", [x.shape[1]], lambda k: expr.cast(is_peak(k), "float32"))
        rest = expr.reduce(
            "sum", [x.shape[1]], lambda k: expr.select(is_peak(k), 0, expr.apply("exp", x(row, k) - peak))
        )
        return x(row, column) - peak - expr.apply("log1p", rest + (ties - 1))
    total = expr.reduce("sum", [x.shape[1]], lambda k: expr.apply("exp", x(row, k) - peak))
    return expr.apply("div", expr.apply("exp", x(row, column) - peak), total)


def _mean(extents: list[Term], element: Definition) -> Term:
    """Summed an axis at a time, which keeps rounding small over long rows."""

    def summed(*outer: Term) -> Term:
        if len(outer) == len(extents):
            return element(*outer)
        return expr.reduce("sum", [extents[len(outer)]], functools.partial(summed, *outer))

    return expr.apply("div", summed(), expr.cast(expr.product(extents), "float32"))


def _inverse_deviation(kernel: Kernel, extents: list[Term], element: Definition, mean: Term) -> Term:
    variance = _mean(extents, lambda *i: (element(*i) - mean) * (element(*i) - mean))
    return expr.apply("rsqrt", expr.apply("add", variance, number(kernel, "epsilon")))


@_defines
def norm(kernel: Kernel, row: Term, column: Term) -> Term:
    """Reads x(row, k), and scales each row to unit variance with `epsilon`; about zero unless `centered`."""
    x = kernel.reads["x"]
    element = functools.partial(x, row)
    mean = _mean([x.shape[1]], element) if kernel.attrs["centered"] else expr.const(0, "float32")
    return (element(column) - mean) * _inverse_deviation(kernel, [x.shape[1]], element, mean)


@_defines
def moments(kernel: Kernel, n: Term, group: Term, which: Term) -> Term:
    """Reads x(n, position, c). For each of `groups` of channels: the mean, then 1 / sqrt(variance + `epsilon`)."""
    x = kernel.reads["x"]
    extents = [x.shape[2] // cast("int", kernel.attrs["groups"]), x.shape[1]]

    def element(channel: Term, position: Term) -> Term:
        return x(n, position, group * extents[0] + channel)

    mean = _mean(extents, element)
    return expr.select(expr.eq(which, 0), mean, _inverse_deviation(kernel, extents, element, mean))


@_defines
def attention(kernel: Kernel, batch: Term, query: Term, head: Term, channel: Term) -> Term:
    """Reads q(batch, head, query, d), k and v(batch, head, key, d), and perhaps bias(batch, head, query, key).

    k and v may have fewer heads. Scores are multiplied by `scale`, capped by `softcap` unless it is zero, and then
    biased. With `causal_offset`, a query sees the keys up to its own position plus that. A query that sees no key
    gives zeros with `zero_masked_rows`. With `masks`, a bias below MASKED replaces its score, even an infinite one.
    """
    q, k, v = (kernel.reads[name] for name in "qkv")
    shared = head // (q.shape[1] // k.shape[1])
    lowest = expr.const(float("-inf"), "float32")

    def score(key: Term) -> Term:
        value = expr.reduce("sum", [q.shape[3]], lambda d: q(batch, head, query, d) * k(batch, shared, key, d))
        value = expr.apply("mul", value, number(kernel, "scale"))
        if cap := number(kernel, "softcap"):
            value = expr.apply("mul", expr.apply("tanh", expr.apply("div", value, cap)), cap)
        if "bias" in kernel.reads:
            bias = kernel.reads["bias"](batch, head, query, key)
            value = expr.select(
                expr.apply("lt", bias, MASKED) if kernel.attrs.get("masks") else False, bias, value + bias
            )
        if "causal_offset" in kernel.attrs:
            value = expr.select(key <= query + cast("Term", kernel.attrs["causal_offset"]), value, lowest)
        return value

    keys = [k.shape[2]]
    peak = expr.reduce("max", keys, score)
    total = expr.reduce("sum", keys, lambda key: expr.apply("exp", score(key) - peak))
    mixed = expr.reduce("sum", keys, lambda key: expr.apply("exp", score(key) - peak) * v(batch, shared, key, channel))
    mean = expr.apply("div", mixed, total)
    return expr.select(expr.eq(peak, lowest), 0.0, mean) if kernel.attrs["zero_masked_rows"] else mean
