"""What can be proved about the range of an index expression."""

from __future__ import annotations

import math
from typing import TypeAlias

from . import polynomial
from .term import Expr, Term

Interval: TypeAlias = tuple[float, float]  # inclusive; exact ints, or infinite
UNBOUNDED: Interval = (-math.inf, math.inf)


def interval(term: Term) -> Interval:
    """Numbers between which the term lies, whatever its symbols are."""
    if not isinstance(term, Expr):
        return term, term
    if "interval" not in term.memo:
        term.memo["interval"] = _interval(term) if term.dtype == "index" else UNBOUNDED
    known: Interval = term.memo["interval"]
    return known


def is_nonnegative(term: Term) -> bool:
    """True only where it is certain. Unlike `interval`, it knows that an axis stays below its symbolic extent."""
    if interval(term)[0] >= 0:
        return True
    return isinstance(term, Expr) and bool(term.axes) and interval(highest(-term))[1] <= 0


def is_below(term: Term, limit: Term) -> bool:
    """True only where `0 <= term < limit` is certain."""
    return is_nonnegative(term) and is_nonnegative(limit - 1 - term)


def highest(term: Term) -> Term:
    """An upper bound in which axes have given way to their extents, as far as they can."""
    if not isinstance(term, Expr) or term.on_host:
        return term
    if "highest" not in term.memo:
        term.memo["highest"] = _highest(term)
    bound: Term = term.memo["highest"]
    return bound


def _highest(node: Expr) -> Term:
    if node.op == "axis":
        return node.extent - 1
    if node.op == "poly":
        return sum(_highest_product(c, monomial) for monomial, c in polynomial.terms(node).items())
    if node.op in ("floordiv", "floormod") and node.args[1].on_host and interval(node.args[1])[0] >= 0:
        divisor = polynomial.build(polynomial.terms(node.args[1]))
        if node.op == "floormod":
            return divisor - 1
        top = highest(node.args[0])
        if divisor != 0 and (not isinstance(top, Expr) or top.on_host):
            quotient, rest = polynomial.divide(polynomial.terms(top + 1), polynomial.terms(divisor))
            return top // divisor if rest else polynomial.build(quotient) - 1
    if node.op == "min":
        return next((arg + 0 for arg in node.args if arg.on_host), highest(node.args[0]))
    top_number = interval(node)[1]
    return node if math.isinf(top_number) else int(top_number)


def _highest_product(coefficient: int, monomial: polynomial.Monomial) -> Term:
    product: Term = coefficient
    signed = len(monomial) > 1 and any(interval(factor)[0] < 0 for factor in monomial)
    for factor in monomial:
        low = interval(factor)[0]
        if signed or factor.on_host:
            product *= factor
        elif coefficient > 0:
            product *= highest(factor)
        else:
            product *= factor if math.isinf(low) else int(low)
    return product


def _interval(node: Expr) -> Interval:
    if node.op == "const":
        return node.value, node.value
    if node.op == "symbol":
        _, low, high = node.value
        return (-math.inf if low is None else low), (math.inf if high is None else high)
    if node.op == "cast":
        return (0, 1) if node.args[0].dtype == "bool" else UNBOUNDED
    ranges = [interval(arg) for arg in node.args]
    if node.op == "axis":
        return 0, max(ranges[0][1] - 1, 0)
    if node.op == "poly":
        products = [_product([(c, c), *(ranges[i] for i in at)]) for c, at in node.value]
        return sum(low for low, _ in products), sum(high for _, high in products)
    if node.op in ("min", "max"):
        pick = min if node.op == "min" else max
        return pick(low for low, _ in ranges), pick(high for _, high in ranges)
    if node.op == "select":
        return min(ranges[1][0], ranges[2][0]), max(ranges[1][1], ranges[2][1])
    if node.op == "checked":
        return ranges[0]
    if node.op in ("floordiv", "floormod") and ranges[1][0] >= 0:
        (low, high), (least, most) = ranges[0], (max(ranges[1][0], 1), max(ranges[1][1], 1))
        if node.op == "floormod":
            return 0, min(most - 1, high if low >= 0 else math.inf)
        return _quotient(low, most if low >= 0 else least), _quotient(high, least if high >= 0 else most)
    return UNBOUNDED


def _product(ranges: list[Interval]) -> Interval:
    low, high = ranges[0]
    for other in ranges[1:]:
        corners = [0 if 0 in (a, b) else a * b for a in (low, high) for b in other]
        low, high = min(corners), max(corners)
    return low, high


def _quotient(number: float, divisor: float) -> float:
    if math.isinf(number):
        return number
    return (0 if number >= 0 else -1) if math.isinf(divisor) else number // divisor
