"""The least and the greatest value that an index takes over its axes, as expressions that the host can compute."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...ir import expr, polynomial
from ...ir.bounds import interval, is_nonnegative
from ...ir.expr import Expr, Term
from ...ir.rewrite import rewrite

_ROUNDINGS = ("floor", "ceil", "round", "trunc")
_FLOAT_PRECISION = 2**20  # a GPU's float arithmetic may differ from the host's by one part in this


class Span(NamedTuple):
    """Inclusive, and never too narrow. None is no bound."""

    low: Term | None
    high: Term | None


def span_of(indices: Iterable[Term]) -> Span:
    known: dict[Expr, Span] = {}

    def span(node: Expr) -> Span:
        if node.on_host:
            return Span(expr.plain(node), expr.plain(node))
        if node not in known:
            found, (least, most) = _span(node, span), interval(node)
            known[node] = Span(
                int(least) if found.low is None and math.isfinite(least) else found.low,
                int(most) if found.high is None and math.isfinite(most) else found.high,
            )
        return known[node]

    return _hull(span(expr.wrap(rewrite(index, rule=_unwrapped, touches=lambda n: not n.on_host))) for index in indices)


def _unwrapped(node: Expr) -> Term:
    """Resize subtracts indices as uint32, in which they may wrap though their difference does not."""
    if node.op == "cast" and node.dtype == "index" and node.args[0].op == "cast":
        inner = node.args[0].args[0]
        if inner.op == "sub" and inner.dtype == "uint32":
            left, right = (arg.args[0] if arg.op == "cast" else arg for arg in inner.args)
            return left - right if left.dtype == right.dtype == "index" else node
    return node


def _span(node: Expr, span: Callable[[Expr], Span]) -> Span:
    op, args = node.op, node.args
    if op == "axis":
        return Span(0, _each(span(args[0]), lambda extent: extent - 1).high)
    if op == "poly":
        return _of_polynomial(node, span)
    if op == "checked":
        return span(args[0])
    if op == "select":
        return _hull(map(span, args[1:]))
    if op == "cast":
        return _of_cast(node, span)
    if node.dtype not in ("index", "float32"):
        return Span(None, None)
    if op in ("min", "max"):
        lows, highs = zip(*map(span, args), strict=True)
        return Span(_extreme(op, lows, of_all=op == "min"), _extreme(op, highs, of_all=op == "max"))
    if op in ("floordiv", "floormod") and node.dtype == "index" and args[1].on_host and is_nonnegative(args[1]):
        return _of_division(op, span(args[0]), expr.plain(args[1]))
    if op in _ROUNDINGS:
        return _each(span(args[0]), lambda value: expr.apply(op, value))
    if op in ("add", "sub", "mul") or (op == "div" and args[1].on_host):
        return _corners(op, span(args[0]), span(args[1]))
    return Span(None, None)


def _of_polynomial(node: Expr, span: Callable[[Expr], Span]) -> Span:
    scales: dict[polynomial.Monomial, Term] = {}
    for monomial, coefficient in polynomial.terms(node).items():
        varying = tuple(factor for factor in monomial if not factor.on_host)
        scales[varying] = scales.get(varying, 0) + coefficient * expr.product(f for f in monomial if f.on_host)
    low: Term | None = 0
    high: Term | None = 0
    for varying, scale in scales.items():
        part = Span(scale, scale)
        if len(varying) == 1 and is_nonnegative(scale):
            part = _each(span(varying[0]), functools.partial(expr.apply, "mul", scale))
        else:
            for factor in varying:
                part = _corners("mul", part, span(factor))
        low = None if low is None or part.low is None else low + part.low
        high = None if high is None or part.high is None else high + part.high
    return Span(low, high)


def _of_division(op: str, number: Span, divisor: Term) -> Span:
    if op == "floordiv":
        return _each(number, lambda value: value // divisor)
    if number.low is None or number.high is None:
        return Span(0, divisor - 1)
    stays = expr.eq(number.low // divisor, number.high // divisor)
    return Span(expr.select(stays, number.low % divisor, 0), expr.select(stays, number.high % divisor, divisor - 1))


def _of_cast(node: Expr, span: Callable[[Expr], Span]) -> Span:
    operand = node.args[0]
    if {operand.dtype, node.dtype} != {"index", "float32"}:
        return Span(None, None)
    found = _each(span(operand), lambda value: expr.cast(value, node.dtype))
    if node.dtype == "float32":
        return found

    def slack(value: Term) -> Term:
        return 1 + expr.apply("abs", value) // _FLOAT_PRECISION

    return Span(_each(found, lambda v: v - slack(v)).low, _each(found, lambda v: v + slack(v)).high)


def _each(span: Span, rising: Callable[[Term], Term]) -> Span:
    return Span(*(None if bound is None else rising(bound) for bound in span))


def _corners(op: str, left: Span, right: Span) -> Span:
    corners = [
        None if a is None or b is None else expr.apply(op, a, b)
        for a in dict.fromkeys(left)
        for b in dict.fromkeys(right)
    ]
    return _hull(Span(corner, corner) for corner in corners)


def _hull(spans: Iterable[Span]) -> Span:
    lows, highs = zip(*spans, strict=True)
    return Span(_extreme("min", lows, of_all=True), _extreme("max", highs, of_all=True))


def _extreme(op: str, bounds: Iterable[Term | None], *, of_all: bool) -> Term | None:
    """With `of_all`, one missing bound leaves none. Otherwise any bound will do."""
    distinct = list(dict.fromkeys(bounds))
    known = [bound for bound in distinct if bound is not None]
    if not known or (of_all and len(known) < len(distinct)):
        return None
    return functools.reduce(functools.partial(expr.apply, op), known)
