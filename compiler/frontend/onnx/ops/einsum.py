"""Einsum as matrix products, and the determinant."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....ir import expr
from ....ir.expr import Term
from ...builder import Builder, Value
from ...builder.loops import loop
from ..registry import converts
from .elements import real
from .primitives import sorted_positions

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class _Operand:
    value: Value
    labels: list[str]  # a letter, or for an axis of the ellipsis its distance from the end

    def size(self, label: str) -> Term:
        return self.value.shape[self.labels.index(label)] if label in self.labels else 1

    def arranged(self, g: Builder, labels: Sequence[str]) -> Value:
        """With its axes in the order of `labels`, and of size 1 for those that it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return g.reshape(g.transpose(self.value, order), [self.size(label) for label in labels])

    def summed_but(self, g: Builder, needed: set[str]) -> _Operand:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Operand(g.reduce("sum", self.value, axes), [label for label in self.labels if label in needed])


def _labels(g: Builder, subscripts: str, *, rank: int | None = None, unnamed: int = 0) -> list[str]:
    found = _SUBSCRIPTS.fullmatch(subscripts)
    if found is None:
        g.refuse(f"{subscripts!r} in its equation is not letters with at most one ellipsis")
    before, dots, after = found.groups()
    unnamed = unnamed if rank is None else rank - len(before + after)
    if rank is not None and (unnamed < 0 or (unnamed and not dots)):
        g.refuse(f"{subscripts!r} in its equation does not fit an operand of rank {rank}")
    return [*before, *(str(distance) for distance in range(unnamed if dots else 0, 0, -1)), *after]


def _diagonal(g: Builder, value: Value, labels: list[str]) -> _Operand:
    sizes: dict[str, Term] = {}
    for label, size in zip(labels, value.shape, strict=True):
        sizes[label] = g.same(sizes.get(label, size), size, f"the sizes of {label}")
    distinct = list(sizes)
    if distinct == labels:
        return _Operand(value, labels)
    moved = g.compute(
        list(sizes.values()), value.dtype, lambda *at: value[tuple(at[distinct.index(c)] for c in labels)]
    )
    return _Operand(moved, distinct)


def _contract(g: Builder, a: _Operand, b: _Operand, needed: set[str]) -> _Operand:
    a, b = a.summed_but(g, needed | set(b.labels)), b.summed_but(g, needed | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows, columns = ([label for label in x.labels if label not in batch + inner] for x in (a, b))
    labels = batch + rows + columns
    if not inner:
        return _Operand(a.arranged(g, labels) * b.arranged(g, labels), labels)
    depth = g.broadcast_shapes(*([x.size(label) for label in inner] for x in (a, b)))

    def matrices(x: _Operand, outer: list[str]) -> Value:
        spread = g.expand(x.arranged(g, batch + outer + inner), depth)
        return g.reshape(spread, (*spread.shape[: len(batch)], expr.product(map(x.size, outer)), expr.product(depth)))

    count = len(batch)
    product = matrices(a, rows) @ g.transpose(matrices(b, columns), (*range(count), count + 1, count))
    return _Operand(g.reshape(product, (*product.shape[:count], *map(a.size, rows), *map(b.size, columns))), labels)


@converts("Einsum", since=12)
def einsum(g: Builder, *inputs: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    g.require(len(terms) == len(inputs), "its equation has {} operands, but it has {} inputs", len(terms), len(inputs))
    named = [_labels(g, term, rank=value.rank) for term, value in zip(terms, inputs, strict=True)]
    uses = Counter(label for labels in named for label in labels)
    implicit = "..." + "".join(sorted(label for label, count in uses.items() if count == 1 and label.isalpha()))
    result = _labels(g, right if arrow else implicit, unnamed=sum(label.isdigit() for label in uses))
    if len(set(result)) < len(result) or not uses.keys() >= set(result):
        g.refuse(f"the result {right!r} of its equation repeats a letter, or has one that no operand has")
    joined, *rest = (_diagonal(g, value, labels) for value, labels in zip(inputs, named, strict=True))
    while rest:
        # An operand that shares an axis comes first, since an outer product would be large.
        position = next((at for at, other in enumerate(rest) if set(other.labels) & set(joined.labels)), 0)
        following = rest.pop(position)
        joined = _contract(g, joined, following, set(result).union(*(other.labels for other in rest)))
    return joined.summed_but(g, set(result)).arranged(g, result)


@converts("Det", since=11)
def determinant(g: Builder, x: Value) -> Value:
    """Gaussian elimination with partial pivoting, a column a turn."""
    g.require(x.rank >= 2, "its input must have at least two axes")
    size, batch = g.same(x.shape[-2], x.shape[-1], "the sides of its matrices"), expr.product(x.shape[:-2])

    def turn(k: Term, carried: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        a: Value = carried[0]
        product: Value = carried[1]
        weights = g.compute(
            (batch, size), "float32", lambda n, i: expr.select(i < k, -1.0, expr.apply("abs", a[n, i, k]))
        )
        pivots = sorted_positions(g, weights, 1, descending=True)

        def eliminated(n: Term, i: Term, j: Term) -> Term:
            chosen = expr.cast(pivots[n, 0], "index")
            row, pivot = expr.select(expr.eq(i, chosen), k, i), a[n, chosen, k]
            return a[n, row, j] - expr.select(expr.eq(pivot, 0.0), 0.0, a[n, row, k] / pivot) * a[n, chosen, j]

        def multiplied(n: Term) -> Term:
            return real(product[n]) * a[n, pivots[n, 0], k] * expr.select(expr.eq(pivots[n, 0], k), 1.0, -1.0)

        return True, [g.compute(a.shape, x.dtype, eliminated), g.compute([batch], x.dtype, multiplied)], []

    start = [g.reshape(x, (batch, size, size)), g.full([batch], 1, x.dtype)]
    return g.reshape(loop(g, size, True, start, turn)[1], x.shape[:-2])
