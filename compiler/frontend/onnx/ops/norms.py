"""The instance, group, root-mean-square, Lp and local response norms."""

from __future__ import annotations

from ....ir import expr
from ....ir.expr import Term
from ...builder import Builder, Value
from ..registry import converts
from .elements import check_choice
from .linear import per_channel


def _over_groups(g: Builder, x: Value, scale: Value, bias: Value, groups: int, epsilon: float) -> Value:
    g.require(x.is_float and x.rank >= 2, "its input must be of a float type, with a batch and a channel axis")
    g.require(groups > 0, "its number of groups must be positive")
    x = g.conform(x, (x.shape[0], g.same(x.shape[1], scale.size, "the numbers of channels"), *x.shape[2:]))
    g.require(expr.eq(x.shape[1] % groups, 0), "{} channels do not make {} groups", x.shape[1], groups)
    y = g.node("group_norm", [x], x.shape, groups=groups, epsilon=epsilon)
    return y * per_channel(g, scale, x) + per_channel(g, bias, x)


@converts("InstanceNormalization", since=6)
def instance_normalization(g: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    channels = g.same(x.shape[1], scale.size, "the numbers of channels")
    if isinstance(channels, int):
        return _over_groups(g, x, scale, bias, channels, epsilon)
    y = g.node("layer_norm", [x], x.shape, axis=2, epsilon=epsilon)
    return y * per_channel(g, scale, x) + per_channel(g, bias, x)


@converts("GroupNormalization", since=18)
def group_normalization_scaled_by_group(
    g: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    def repeated(vector: Value) -> Value:
        column = g.reshape(vector, (num_groups, 1))
        return g.reshape(g.expand(column, (num_groups, x.shape[1] // num_groups)), [-1])

    return _over_groups(g, x, repeated(scale), repeated(bias), num_groups, epsilon)


@converts("GroupNormalization", since=21)
def group_normalization(
    g: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return _over_groups(g, x, scale, bias, num_groups, epsilon)


@converts("RMSNormalization", since=23)
def rms_normalization(
    g: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    g.require(x.is_float, "its input must be of a float type")
    y = g.node("rms_norm", [x], x.shape, axis=g.axis(axis, x.rank), epsilon=epsilon) * scale
    return g.cast(g.conform(y, x.shape), scale.dtype)


@converts("LpNormalization")
def lp_normalization(g: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    check_choice(g, "p", p, (1, 2))
    sums = g.reduce("sum", x * x if p == 2 else g.elementwise("abs", x), [axis], keepdims=True)
    lengths = g.elementwise("sqrt", sums) if p == 2 else sums
    return g.map(lambda v, length: expr.select(expr.eq(length, 0.0), 0.0, v / length), x, lengths)


@converts("LRN")
def local_response_normalization(
    g: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    g.require(size > 0, "its size must be positive")

    def element(n: Term, c: Term, *at: Term) -> Term:
        def square(offset: Term) -> Term:
            channel = c + offset - (size - 1) // 2
            neighbour = x[(n, channel, *at)]
            return expr.select((channel >= 0) & (channel < x.shape[1]), neighbour * neighbour, 0.0)

        return x[(n, c, *at)] * expr.apply("pow", expr.reduce("sum", [size], square) * (alpha / size) + bias, -beta)

    return g.compute(x.shape, x.dtype, element)
