"""What the loops of a TIR function mean for its stores: where each runs, and whether they may be taken one by one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...ir import expr, polynomial
from ...ir.expr import Expr, Term
from ...ir.index_rules import recombine
from ...ir.indexing import flatten
from ...ir.rewrite import substitute
from .tir_expressions import UnreadableError

_MOST_FUSED = 5  # axes, whose every order is tried


def solve(index: Sequence[Term], at: Sequence[Term]) -> tuple[dict[Expr, Term], Term]:
    """The loops' positions at which `index` is `at`, and whether there are any. Loops must count like digits."""
    solution: dict[Expr, Term] = {}
    covered: Term = True
    for written, position in zip(index, at, strict=True):
        axes = sorted((axis for axis in expr.wrap(written).axes if axis.extent != 1), key=lambda axis: axis.digest)
        written = substitute(written, {axis: 0 for axis in expr.wrap(written).axes if axis.extent == 1})
        offset = substitute(written, dict.fromkeys(axes, 0))
        strides = {
            axis: polynomial.build(polynomial.divide(polynomial.terms(written), {(axis,): 1})[0]) for axis in axes
        }
        if written != offset + sum(axis * stride for axis, stride in strides.items()) or solution.keys() & axes:
            raise UnreadableError("writes at an index that is not a sum of distinct loop counters")
        rest = position - offset
        covered &= rest >= 0
        span: Term = 1
        while strides:
            digit = next((axis for axis, stride in strides.items() if stride == span), None)
            if digit is None:
                raise UnreadableError("writes at an index that leaves gaps or repeats")
            del strides[digit]
            solution[digit] = rest // span % digit.extent if strides else rest // span
            span *= digit.extent
        covered &= rest < span
    return solution, covered


def axes_of(*terms: Term) -> set[Expr]:
    """Those that take more than one value."""
    return {axis for term in terms for axis in expr.wrap(term).axes if axis.extent != 1}


def block_conditions(values: Sequence[Term], axes: Sequence[Expr], condition: Term) -> tuple[list[Term], bool]:
    """Where in its `axes` a block runs, whose loops give those `values` wherever `condition` holds.

    Also whether that is exact. If not, it may run at fewer points.
    """
    solution: dict[Expr, Term] = {axis: 0 for axis in expr.wrap(condition).axes if axis.extent == 1}
    found, is_exact = [], True
    for group in _sharing_loops(values):
        own, wanted = [values[at] for at in group], [axes[at] for at in group]
        if solved := _solve_fused(own, wanted):
            solution |= solved[0]
            found.append(solved[1])
        else:  # such as tiles that overlap, or that a fused loop counts
            turns, points = (expr.product(axis.extent for axis in each) for each in (axes_of(*own), wanted))
            is_exact &= not (isinstance(turns, int) and isinstance(points, int) and turns < points)
    bounds = {each for value, axis in zip(values, axes, strict=True) for each in (value >= 0, value < axis.extent)}
    for part in _conjuncts(condition):
        if part in bounds and part is not False:
            continue
        if axes_of(part) <= solution.keys():
            found.append(substitute(part, solution))
        else:
            is_exact = False
    return [part for each in found for part in _conjuncts(each)], is_exact


def _conjuncts(condition: Term) -> Iterator[Term]:
    if isinstance(condition, Expr) and condition.op == "and":
        for part in condition.args:
            yield from _conjuncts(expr.plain(part))
    elif condition is not True:
        yield condition


def _sharing_loops(values: Sequence[Term]) -> list[list[int]]:
    """The positions of the values, in groups that have no loop in common."""
    groups: list[list[int]] = []
    for at, value in enumerate(values):
        linked = [group for group in groups if axes_of(value) & axes_of(*(values[each] for each in group))]
        groups = [group for group in groups if group not in linked] + [sorted([at, *itertools.chain(*linked)])]
    return groups


def _solve_fused(values: Sequence[Term], axes: Sequence[Expr]) -> tuple[dict[Expr, Term], Term] | None:
    """As `solve`, where the values may be the digits of one number."""
    for order in itertools.islice(itertools.permutations(range(len(axes))), math.factorial(_MOST_FUSED)):
        extents = [axes[at].extent for at in order]
        number, wanted = (flatten([each[at] for at in order], extents) for each in (values, axes))
        with suppress(UnreadableError):
            return solve([recombine(number)], [wanted])
    return None


@dataclass(frozen=True)
class Access:
    """A load or a store, in terms of the loops around it."""

    buffer: Any
    index: tuple[Term, ...]
    reads: bool
    writes: bool
    combiner: str | None = None  # of a store that accumulates
    over: frozenset[Expr] = frozenset()  # the loops along which it does
    is_start: bool = False  # of a block's reduction
    is_first: bool = False  # the buffer held nothing before it


def check_loop(loop: Expr, inner: Sequence[Expr], accesses: Sequence[Access]) -> None:
    """Each store is computed for all turns before the next begins, so no turn may need what an earlier one left."""
    first_turns: dict[Expr, Term] = dict.fromkeys(inner, 0)
    for buffer in {each.buffer for each in accesses if each.writes}:
        own = [each for each in accesses if each.buffer.same_as(buffer)]
        if any(loop in each.over for each in own):
            is_apart = len({each.combiner for each in own if not each.is_start}) == 1
        elif not own[0].is_first and any(each.reads for each in own):  # then each turn needs elements of its own
            columns = zip(*(each.index for each in own), strict=True)
            starts = [{substitute(at, first_turns) for at in column} for column in columns]
            is_apart = any(len(each) == 1 and loop in axes_of(*each) for each in starts)
        else:
            is_apart = True
        if not is_apart:
            raise UnreadableError(f"carries {buffer} from one turn of a loop to the next")
