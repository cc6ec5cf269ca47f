"""Choosing between two subgraphs at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..ir import expr
from ..ir.bounds import interval
from ..ir.evaluate import evaluate
from ..ir.expr import Expr, Term
from ..ir.program import Allocate, Assign, Branch, Copy
from . import folding
from .builder import Builder
from .emitter import ConstraintError
from .scope import Scope
from .typical import LENGTH
from .value import HOST_ELEMENTS, TensorSequence, Value, fits

Arm: TypeAlias = Callable[[], Sequence[Any]]


def branch(g: Builder, condition: Term, then: Arm, otherwise: Arm) -> Sequence[Any]:
    """The results of the arm that `condition` picks. Only that arm runs."""
    if not isinstance(condition, Expr):
        return then() if condition else otherwise()
    cases = ((condition, then), (expr.logical_not(condition), otherwise))
    for holds, arm in cases:
        if holds in g.scope.required:
            return arm()
    scopes, results = [], []
    for (holds, arm), (other_holds, other) in (cases, cases[::-1]):
        scopes.append(g.scope.child())
        scopes[-1].required[holds] = None
        try:
            with g.inside(scopes[-1]):
                results.append(arm())
        except ConstraintError as error:
            cause = f"it takes a branch that cannot run: {error.where}: {error.cause}"
            g.require(other_holds, cause.replace("{", "{{").replace("}", "}}"))
            return other()
    if _structure(results[0]) != _structure(results[1]):
        # Exporters write `squeeze` of a dynamic axis so. One program has one rank, so keep the likelier arm.
        holds, arm = cases[not evaluate(condition, {}, default=LENGTH)]
        remedy = "fix what decides the branch, with import --dim, --shape or --const"
        g.require(holds, "its branches give results of different ranks, and only the other was compiled", remedy=remedy)
        return arm()
    merger = _Merger(g, scopes)
    merged = [merger.merge(*pair) for pair in zip(*results, strict=True)]
    g.step(Branch(condition, *merger.finish()))
    return merged


def _structure(result: Any) -> Any:
    if isinstance(result, Value):
        return result.rank, result.dtype
    items = result.items if isinstance(result, TensorSequence) else result
    return [_structure(item) for item in items] if isinstance(items, list | tuple) else result


class _Merger:
    """Gives both arms' results the same buffers and symbols."""

    def __init__(self, g: Builder, scopes: Sequence[Scope]) -> None:
        self.g = g
        self.scopes = scopes
        self.symbols: dict[tuple[Term, ...], Expr] = {}
        self.copies: list[tuple[str, tuple[Value, Value]]] = []

    def merge(self, first: Any, second: Any) -> Any:
        if first is second:
            return first
        if isinstance(first, TensorSequence):
            return TensorSequence(tuple(map(self.merge, first.items, second.items)))
        if first.shape == second.shape and all(map(steers, (first, second))):
            return self.g.host_array(folding.each(self._term, *map(self._terms, (first, second))), first.dtype)
        merged = self.g.new_value(list(map(self._term, first.shape, second.shape)), first.dtype)
        self.copies.append((merged.name, (first, second)))
        return merged

    def finish(self) -> list[tuple[Any, ...]]:
        for arm, scope in enumerate(self.scopes):
            with self.g.inside(scope):
                sources = [self.g.tensor(pair[arm]).name for _, pair in self.copies]
                for source, (target, pair) in zip(sources, self.copies, strict=True):
                    copy_into(self.g, source, target, pair[arm].size)
                if self.symbols:
                    self.g.step(Assign(tuple(self.symbols.values()), tuple(pair[arm] for pair in self.symbols)))
            scope.close_region()
        return [tuple(scope.items) for scope in self.scopes]

    def _terms(self, value: Value) -> Any:
        return np.asarray(self.g.terms(value))

    def _term(self, *pair: Term) -> Term:
        if pair[0] == pair[1]:
            return pair[0]
        if pair not in self.symbols:
            dtype = expr.dtype_of(pair[0])
            low = 0 if dtype == "index" and min(interval(term)[0] for term in pair) >= 0 else None
            self.symbols[pair] = self.g.new_symbol(
                expr.maximum(*pair) if dtype == "index" else pair[0], low, dtype=dtype
            )
        return self.symbols[pair]


def steers(value: Value) -> bool:
    """Whether the value belongs in host symbols: small known integers and truths are shapes, counts and conditions."""
    return value.is_known and value.dtype in ("int64", "int32", "bool") and fits(value.shape, HOST_ELEMENTS)


def copy_into(g: Builder, source: str, target: str, words: Term) -> None:
    g.step(Allocate(target, words))
    if words != 0:
        g.step(Copy(source, target, words))
