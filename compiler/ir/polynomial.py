"""Index expressions as sums of products, the normal form that makes equal sizes the same object."""

from __future__ import annotations

import math
from typing import TypeAlias

from .term import Expr, Term, intern, plain

Monomial: TypeAlias = tuple[Expr, ...]  # factors in digest order; a power repeats its factor
Poly: TypeAlias = dict[Monomial, int]  # never changed once made, as nodes share them


def terms(term: Term) -> Poly:
    if not isinstance(term, Expr):
        return {(): int(term)} if term else {}
    if term.op == "const":
        return terms(term.value)
    if term.op != "poly":
        return {(term,): 1}
    if "terms" not in term.memo:
        term.memo["terms"] = {tuple(term.args[i] for i in at): coefficient for coefficient, at in term.value}
    poly: Poly = term.memo["terms"]
    return poly


def build(poly: Poly) -> Term:
    if len(poly) <= 1:
        monomial, coefficient = next(iter(poly.items()), ((), 0))
        if not monomial:
            return coefficient
        if coefficient == 1 and len(monomial) == 1:
            return plain(monomial[0])
    factors = sorted({factor for monomial in poly for factor in monomial}, key=_digest)
    position = {factor: i for i, factor in enumerate(factors)}
    rows = sorted((tuple(position[factor] for factor in monomial), c) for monomial, c in poly.items())
    return intern("poly", "index", tuple(factors), tuple((c, at) for at, c in rows))


def add(left: Poly, right: Poly, scale: int = 1) -> Poly:
    """`left + scale * right`."""
    total = dict(left)
    for monomial, coefficient in right.items():
        summed = total.get(monomial, 0) + scale * coefficient
        if summed:
            total[monomial] = summed
        else:
            total.pop(monomial, None)
    return total


def multiply(left: Poly, right: Poly) -> Poly:
    total: Poly = {}
    for first, a in left.items():
        for second, b in right.items():
            monomial = tuple(sorted(first + second, key=_digest)) if first and second else first + second
            total[monomial] = total.get(monomial, 0) + a * b
    return {monomial: c for monomial, c in total.items() if c}


def without(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    """`monomial / divisor`, if that is a monomial."""
    rest = list(monomial)
    for factor in divisor:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def divide(poly: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    """A quotient and remainder: the quotient takes the terms that `divisor` goes into without a trace."""
    lead = max(divisor, key=lambda monomial: (len(monomial), [factor.digest for factor in monomial]))
    quotient: Poly = {}
    rest = poly
    for monomial in sorted(poly, key=len, reverse=True):
        factors = without(monomial, lead)
        if factors is None or monomial not in rest or rest[monomial] % divisor[lead]:
            continue
        part = {factors: rest[monomial] // divisor[lead]}
        taken = multiply(part, divisor)
        if all(other in rest or not other for other in taken):
            quotient, rest = add(quotient, part), add(rest, taken, -1)
    return quotient, rest


def content(poly: Poly) -> int:
    """The greatest common divisor of the coefficients; zero for the zero polynomial."""
    return math.gcd(*poly.values())


def _digest(factor: Expr) -> int:
    return factor.digest
