"""Activation functions."""

from __future__ import annotations

import math

from ....ir import expr
from ....ir.expr import Expr, Term
from ...builder import Builder, Value
from ..registry import converts
from .elements import check_choice


def soft_plus(x: Term) -> Term:
    """log(1 + exp(x)), in a form that cannot overflow."""
    return expr.maximum(x, 0.0) + expr.apply("log1p", expr.apply("exp", -expr.apply("abs", x)))


@converts("Clip", since=6)
def clip_by_attributes(g: Builder, x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    return g.clip(x, min, max)


@converts("Clip", since=11)
def clip(g: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return g.clip(x, *(None if bound is None else g.reshape(bound, ()) for bound in (low, high)))


@converts("LeakyRelu", since=6)
def leaky_relu(g: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return g.map(lambda v: expr.select(v < 0.0, v * alpha, v), x)


@converts("PRelu", since=7)
def parametric_relu(g: Builder, x: Value, slope: Value) -> Value:
    return g.conform(g.where(x < 0, x * slope, x), x.shape)


@converts("ThresholdedRelu")
def thresholded_relu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.map(lambda v: expr.select(v > alpha, v, 0.0), x)


@converts("Elu", since=6)
def elu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.map(lambda v: expr.select(v < 0.0, expr.apply("expm1", v) * alpha, v), x)


@converts("Selu", since=6)
def selu(g: Builder, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return elu(g, x, alpha=alpha) * gamma


@converts("Celu", since=12)
def celu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.map(lambda v: expr.select(v < 0.0, expr.apply("expm1", v / alpha) * alpha, v), x)


@converts("HardSigmoid", since=6)
def hard_sigmoid(g: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.map(lambda v: expr.clamp(v * alpha + beta, 0.0, 1.0), x)


@converts("HardSwish", since=14)
def hard_swish(g: Builder, x: Value) -> Value:
    return x * hard_sigmoid(g, x, alpha=1 / 6)


@converts("Softplus")
def softplus(g: Builder, x: Value) -> Value:
    return g.map(soft_plus, x)


@converts("Softsign")
def softsign(g: Builder, x: Value) -> Value:
    return g.map(lambda v: v / (expr.apply("abs", v) + 1.0), x)


@converts("Mish", since=18)
def mish(g: Builder, x: Value) -> Value:
    return g.map(lambda v: v * expr.apply("tanh", soft_plus(v)), x)


@converts("Gelu", since=20)
def gelu(g: Builder, x: Value, *, approximate: str = "none") -> Value:
    check_choice(g, "approximate", approximate, ("none", "tanh"))

    def element(v: Expr) -> Term:
        if approximate == "none":
            return v * (expr.apply("erf", v * math.sqrt(0.5)) * 0.5 + 0.5)
        return v * expr.apply("sigmoid", v * (v * v * 0.044715 + 1.0) * (2 * math.sqrt(2 / math.pi)))

    return g.map(element, x)


@converts("Shrink", since=9)
def shrink(g: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    def element(v: Expr) -> Term:
        return expr.select(v < -lambd, v + bias, expr.select(v > lambd, v - bias, 0.0))

    return g.map(element, x) if x.is_float else g.cast(g.map(element, g.cast(x, "float32")), x.dtype)
