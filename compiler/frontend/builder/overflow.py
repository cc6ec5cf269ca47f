"""The host program's integers never wrap, as a model's do. So it may keep a result only if that stays in its type."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...ir import expr, polynomial
from ...ir.bounds import interval
from ...ir.expr import Expr, Term

if TYPE_CHECKING:
    from .core import Builder

_LARGEST = {"int32": 2**31 - 1, "int64": 2**63 - 1}
_SMALL = 2**31
_SIZE_HEADROOM = 16  # a size's factor this near the end of the type is no stride


def stays_on_host(g: Builder, results: Iterable[Term], dtype: str) -> bool:
    """Not if they are likely to wrap, as a hash does. If so, each run checks those that are not sure to fit."""
    if dtype not in _LARGEST:
        return True
    doubtful = [
        term
        for term in dict.fromkeys(results)
        if isinstance(term, Expr) and not _is_plain(g, term, dtype) and _fits(term, dtype) is not True
    ]
    if any(_has_large_factor(g, term, _LARGEST[dtype]) for term in doubtful):
        return False
    for term in doubtful:
        g.check(_fits(term, dtype), f"a result that is computed from sizes or counts does not fit {dtype}")
    return True


def _fits(term: Expr, dtype: str) -> Term:
    largest, (low, high) = _LARGEST[dtype], interval(term)
    if dtype == "int32":
        return (term >= -largest - 1) & (term <= largest)
    size = expr.cast(term, "float32")  # the host's own arithmetic stops at the ends of int64
    return expr.all_of([low >= -largest - 1 or size > -(2.0**63), high <= largest or size < 2.0**63])


def _is_plain(g: Builder, term: Expr, dtype: str) -> bool:
    """A size; or in 64 bits, a count of elements or a step of a counter. No run takes those so far."""
    if dtype == "int32":
        return term.op == "symbol" and g.dimensions.covers(term)
    rows = polynomial.terms(term)
    if any(abs(factor) >= _SMALL for factor in rows.values()):
        return False
    if g.dimensions.covers(term):
        return all(len(set(sizes)) == len(sizes) for sizes in rows)
    return [(len(symbols), abs(factor)) for symbols, factor in rows.items() if symbols] == [(1, 1)]


def _has_large_factor(g: Builder, term: Expr, largest: int) -> bool:
    limit = largest // _SIZE_HEADROOM if g.dimensions.covers(term) else math.isqrt(largest)
    return any(symbols and abs(factor) > limit for symbols, factor in polynomial.terms(term).items())
