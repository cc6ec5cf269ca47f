"""Choosing between two subgraphs at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ...ir import expr
from ...ir.bounds import interval
from ...ir.evaluate import evaluate
from ...ir.expr import Expr, Term
from ...ir.program import Allocate, Assign, Branch, Copy, Fault
from ...ir.rewrite import substitute, symbols
from . import folding
from .core import Builder, ConstraintError
from .scope import Scope
from .typical import LENGTH
from .value import HOST_ELEMENTS, Choice, GrowingSequence, StackedSequence, TensorSequence, Value, fits, options_of

Arm: TypeAlias = Callable[[], Sequence[Any]]


def branch(g: Builder, condition: Term, then: Arm, otherwise: Arm) -> Sequence[Any]:
    """The results of the arm that `condition` picks. Only that arm runs. Results that cannot merge are `Choice`s."""
    if (truth := known_truth(g, condition)) is not None:
        return then() if truth else otherwise()
    cases = ((condition, then), (expr.logical_not(condition), otherwise))
    scopes, results = [], []
    for (holds, arm), (other_holds, other) in (cases, cases[::-1]):
        scopes.append(g.scope.child())
        scopes[-1].required[holds] = None
        try:
            with g.inside(scopes[-1]):
                results.append(arm())
        except ConstraintError as error:
            cause = f"it takes a branch that cannot run: {error.where}: {error.cause}"
            _settle(g, other_holds, cause.replace("{", "{{").replace("}", "}}"))
            return other()
    merger = _Merger(g, condition, scopes)
    merged = [merger.merge(*pair) for pair in zip(*results, strict=True)]
    g.step(Branch(condition, *merger.finish()))
    return merged


def follow(g: Builder, value: Any, use: Callable[[Any], Sequence[Any]]) -> Sequence[Any]:
    """`use(value)`. For a `Choice`, that is a branch with an arm for each option."""
    if not isinstance(value, Choice):
        return use(value)
    return branch(g, value.condition, lambda: follow(g, value.then, use), lambda: follow(g, value.otherwise, use))


def decided(g: Builder, value: Any) -> Any:
    """A `Choice` without the options that this scope rules out."""
    while isinstance(value, Choice) and (truth := known_truth(g, value.condition)) is not None:
        value = value.then if truth else value.otherwise
    return value


def likeliest(g: Builder, value: Any, suits: Callable[[Any], bool] = lambda option: True) -> Any:
    """Where a `Choice` cannot be kept, one option: one that `suits`, and else that of typical sizes."""
    while isinstance(value := decided(g, value), Choice):
        first, second = (any(map(suits, options_of(side))) for side in (value.then, value.otherwise))
        truth = bool(evaluate(value.condition, {}, default=LENGTH)) if first == second else first
        cause = "a result has another rank at these inputs, and only its usual rank was compiled"
        remedy = "fix what decides the rank, with import --dim, --shape or --const"
        _settle(g, value.condition if truth else expr.logical_not(value.condition), cause, remedy)
        value = value.then if truth else value.otherwise
    return value


def known_truth(g: Builder, condition: Term) -> bool | None:
    """Whether the condition holds in this scope, if that is settled."""
    if not isinstance(condition, Expr):
        return bool(condition)
    for truth, holds in ((True, condition), (False, expr.logical_not(condition))):
        if fault := g.dimensions.settled.get(holds):
            g.require(holds, fault.cause, remedy=fault.remedy)
        if holds in g.scope.required:
            return truth
    return None


def _settle(g: Builder, condition: Term, cause: str, remedy: str = "") -> None:
    """Require `condition`, and spare the next walk the branch on it."""
    g.require(condition, cause, remedy=remedy)
    if g.scope is g.main_scope:
        g.dimensions.settle(condition, Fault(g.place, cause, remedy))


def _can_merge(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    match first:
        case Value() if any(each.halves and (each.is_float or each.halves.is_large) for each in (first, second)):
            return False  # a copy would keep only one word of each element
        case Value() if steers(first) and steers(second):  # the lengths of shapes are ranks
            return bool((first.shape, first.dtype) == (second.shape, second.dtype))
        case Value():
            return bool((first.rank, first.dtype) == (second.rank, second.dtype))
        case GrowingSequence() if first.origin != second.origin:
            return False
        case TensorSequence() | GrowingSequence():
            return len(first.items) == len(second.items) and all(map(_can_merge, first.items, second.items))
        case StackedSequence():
            return _can_merge(first.rows, second.rows)
    return False


class _Merger:
    """Gives both arms' results the same buffers and symbols."""

    def __init__(self, g: Builder, condition: Term, scopes: Sequence[Scope]) -> None:
        self.g = g
        self.condition = condition
        self.scopes = scopes
        self.symbols: dict[tuple[Expr, ...], Expr] = {}  # by nodes, since Python takes True for 1
        self.copies: list[tuple[str, tuple[Value, Value]]] = []

    def merge(self, first: Any, second: Any) -> Any:
        if first is second:
            return first
        if not _can_merge(first, second):
            return Choice(self.condition, first, second)
        if isinstance(first, TensorSequence | GrowingSequence):
            return replace(first, items=tuple(map(self.merge, first.items, second.items)))
        if isinstance(first, StackedSequence):
            return StackedSequence(self.merge(first.rows, second.rows))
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
                    self.g.step(
                        Assign(tuple(self.symbols.values()), tuple(expr.plain(key[arm]) for key in self.symbols))
                    )
            scope.close_region()
        return [tuple(scope.items) for scope in self.scopes]

    def _terms(self, value: Value) -> Any:
        return np.asarray(self.g.terms(value))

    def _term(self, *pair: Term) -> Term:
        if pair[0] == pair[1]:
            return pair[0]
        if (general := self._general(*pair)) is not None:
            return general
        key = tuple(map(expr.wrap, pair))
        if key not in self.symbols:
            dtype = expr.dtype_of(pair[0])
            low = 0 if dtype == "index" and min(interval(term)[0] for term in pair) >= 0 else None
            self.symbols[key] = self.g.new_symbol(
                expr.maximum(*pair) if dtype == "index" else pair[0], low, dtype=dtype
            )
        return self.symbols[key]

    def _general(self, first: Term, second: Term) -> Term | None:
        """Where one arm is for `n == 1` and its term is the other's at that size, the other's term serves both."""
        test = expr.wrap(self.condition)
        test, special, general = (test.args[0], second, first) if test.op == "not" else (test, first, second)
        if test.op != "eq" or test.args[1].op != "const" or not set(symbols(general)) <= set(symbols(test)):
            return None
        return general if substitute(general, {test.args[0]: expr.plain(test.args[1])}) == special else None


def steers(value: Value) -> bool:
    """Whether the value belongs in host symbols: small known integers and truths are shapes, counts and conditions."""
    return value.is_known and value.dtype in ("int64", "int32", "bool") and fits(value.shape, HOST_ELEMENTS)


def copy_into(g: Builder, source: str, target: str, words: Term) -> None:
    g.step(Allocate(target, words))
    if words != 0:
        g.step(Copy(source, target, words))
