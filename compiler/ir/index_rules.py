"""Simplification of index division, remainder and comparison.

These rules make reshapes free and show which loads are contiguous. They take a divisor that cannot be negative to be
positive, since a size of zero leaves nothing to index.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from .bounds import interval, is_below, is_nonnegative
from .polynomial import Poly, add, build, content, divide, multiply, terms, without
from .term import Expr, Term, intern, wrap


def divide_with_remainder(number: Term, divisor: Term) -> tuple[Term, Term]:
    """Floor division and its remainder. A zero divisor gives zero for both, as it does at run time."""
    if divisor == 0:
        return 0, 0
    if isinstance(number, int) and isinstance(divisor, int):
        return divmod(number, divisor)
    if isinstance(divisor, int) and divisor < 0:
        quotient, remainder = divide_with_remainder(-number, -divisor)
        return quotient, -remainder
    whole, rest = _split(terms(number), terms(divisor))
    if not rest:
        return build(whole), 0
    if interval(divisor)[0] < 0:
        return _opaque(number, divisor)
    if is_nonnegative(number) and not is_nonnegative(build(rest)):
        whole, rest = {}, terms(number)  # a signed division would cost more than was taken out
    quotient, remainder = _divide_rest(build(rest), divisor)
    return build(whole) + quotient, remainder


def _split(poly: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    """`divide`, which also takes the whole part of the constant term."""
    if divisor.keys() != {()} or () not in poly:
        return divide(poly, divisor)
    whole, rest = divide(add(poly, {(): poly[()]}, -1), divisor)
    quotient, remainder = divmod(poly[()], divisor[()])
    return add(whole, {(): quotient}), add(rest, {(): remainder})


def _divide_rest(number: Term, divisor: Term) -> tuple[Term, Term]:
    if is_below(number, divisor):
        return 0, number
    for factor, cofactor in _factors(terms(number), terms(divisor)):
        high, low = _split(terms(number), factor)
        if high and is_below(build(low), build(factor)):
            quotient, remainder = divide_with_remainder(build(high), build(cofactor))
            return quotient, remainder * build(factor) + build(low)
    if isinstance(number, Expr) and number.op in ("floordiv", "floormod") and interval(number.args[1])[0] >= 0:
        inner, first = (arg + 0 for arg in number.args)
        if number.op == "floordiv":
            return inner // (first * divisor), _opaque(number, divisor)[1]
        ratio, inexact = divide(terms(first), terms(divisor))
        if not inexact:
            quotient, remainder = divide_with_remainder(inner, divisor)
            return quotient % build(ratio), remainder
    return _opaque(number, divisor)


def _factors(number: Poly, divisor: Poly) -> Iterator[tuple[Poly, Poly]]:
    """Proper factors of the divisor that some term of the number shares, largest first, each with its cofactor."""
    common = [factor for factor in min(divisor, key=len) if all(factor in monomial for monomial in divisor)]
    found = {}
    for monomial, coefficient in number.items():
        shared = tuple(factor for factor in common if factor in monomial)
        scale = math.gcd(coefficient, content(divisor))
        for factors in (shared, ()):
            if monomial and (factors or scale > 1) and all(interval(factor)[0] >= 0 for factor in factors):
                found[factors, scale] = (len(factors), scale, [factor.digest for factor in factors])
    for factors, scale in sorted(found, key=found.__getitem__, reverse=True):
        cofactor, inexact = divide(divisor, {factors: scale})
        if not inexact and cofactor != {(): 1}:
            yield {factors: scale}, cofactor


def _opaque(number: Term, divisor: Term) -> tuple[Expr, Expr]:
    args = (wrap(number), wrap(divisor))
    return intern("floordiv", "index", args), intern("floormod", "index", args)


def recombine(term: Term) -> Term:
    """Undo a split into digits: `x // d * d + x % d` is `x`."""
    if not isinstance(term, Expr) or term.op != "poly":
        return term
    for digit in term.args:
        if digit.op != "floormod" or not digit.args[1].on_host:
            continue
        number, divisor = (arg + 0 for arg in digit.args)
        weight = {rest: c for monomial, c in terms(term).items() if (rest := without(monomial, (digit,))) is not None}
        spelled_out = terms(number - number // divisor * divisor - digit)
        candidate = build(add(terms(term), multiply(weight, spelled_out)))
        if _divisions(candidate) < _divisions(term) and _subtractions(candidate) <= _subtractions(term):
            return recombine(candidate)
    return term


def _subtractions(term: Term) -> int:
    """Subtracted divisions, which hide that a sum cannot be negative."""
    return sum(c < 0 and any(map(_divisions, monomial)) for monomial, c in terms(term).items())


def _divisions(term: Term) -> int:
    if not isinstance(term, Expr) or term.op not in ("poly", "floordiv", "floormod") or term.on_host:
        return 0
    if "divisions" not in term.memo:  # a chain of reshapes reaches its first digits by exponentially many paths
        term.memo["divisions"] = (0 if term.op == "poly" else 1) + sum(map(_divisions, term.args))
    count: int = term.memo["divisions"]
    return count


def less(left: Term, right: Term) -> Term:
    gap = right - left
    if is_nonnegative(gap - 1):
        return True
    if is_nonnegative(-gap):
        return False
    # In lowest terms, so that the four lanes of `4 * i + lane < 64` share one condition.
    constant = terms(gap).get((), 0)
    varying = terms(gap - constant)
    scale = content(varying)
    lower, upper = _sides({monomial: c // scale for monomial, c in varying.items()}, -(-constant // scale))
    return intern("lt", "bool", (lower, upper))


def equal(left: Term, right: Term) -> Term:
    gap = right - left
    if isinstance(gap, int):
        return gap == 0
    if is_nonnegative(gap - 1) or is_nonnegative(-gap - 1):
        return False
    constant = terms(gap).get((), 0)
    varying = terms(gap - constant)
    scale = content(varying)
    if constant % scale:
        return False
    sides = _sides({monomial: c // scale for monomial, c in varying.items()}, constant // scale)
    return intern("eq", "bool", tuple(sorted(sides, key=lambda side: (side.op == "const", side.digest))))


def _sides(varying: Poly, constant: int) -> tuple[Expr, Expr]:
    """A difference as what is subtracted and what is added."""
    poly = add(varying, {(): constant})
    negative = {monomial: -c for monomial, c in poly.items() if c < 0}
    return wrap(build(negative)), wrap(build(add(poly, negative)))


def extreme(op: str, left: Term, right: Term) -> Term:
    """`min` or `max`."""
    for smaller, larger in ((left, right), (right, left)):
        if is_nonnegative(larger - smaller):
            return smaller if op == "min" else larger
    return intern(op, "index", tuple(sorted((wrap(left), wrap(right)), key=lambda side: side.digest)))
