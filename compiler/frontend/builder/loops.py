"""Repeating a subgraph: unrolled where that is short or needed, and otherwise a loop of the host program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ...ir import expr
from ...ir.expr import Expr, Term
from ...ir.program import Allocate, Assign, Copy, Loop
from ...ir.rewrite import symbols
from . import folding
from .branches import branch, copy_into, decided, likeliest, steers
from .core import Builder
from .value import Choice, Value, static

# (the turn, the carried values) -> whether to go on, the next carried values, and the values to stack
Body: TypeAlias = Callable[[Term, Sequence[Any]], tuple[Term, Sequence[Any], Sequence[Value]]]

UNROLLED_TURNS = 8


@dataclass
class Lessons:
    """What trials have shown of a loop. Without them, each attempt at an outer loop would repeat all inner trials."""

    unrolls: bool = True
    only_appends: bool = True
    varying_axes: dict[int, set[int]] = field(default_factory=dict)  # by carried value
    off_host: set[int] = field(default_factory=set)


def lessons_of(g: Builder, carried: Sequence[Any]) -> Lessons:
    def outline(value: Any) -> Hashable:
        if not isinstance(value, Value):
            return type(value).__name__
        return steers(value), tuple(size if isinstance(size, int) else None for size in value.shape)

    lessons: Lessons = g.loop_lessons.setdefault((g.place, *g.output_names, *map(outline, carried)), Lessons())
    return lessons


class _OpenRankError(Exception):
    """A stacked value's rank depends on a condition that holds or fails for the whole loop."""

    def __init__(self, condition: Term) -> None:
        self.condition = condition


def known_symbols(g: Builder) -> set[str]:
    return {*g.dimensions.places, *g.symbol_hints, *g.symbol_places}


def for_each_rank(g: Builder, run: Callable[[Body], Sequence[Any]], body: Body) -> list[Any]:
    """`run(body)`, in a branch for each rank that the stacked values can have."""
    known, take_back = known_symbols(g), g.scope.checkpoint()

    def watched(turn: Term, carried: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        going, following, rows = body(turn, carried)
        for row in (decided(g, each) for each in rows):
            if isinstance(row, Choice) and all(each.name in known for each in symbols(row.condition)):
                raise _OpenRankError(row.condition)
        return going, following, [likeliest(g, row) for row in rows]

    try:
        return list(run(watched))
    except _OpenRankError as error:
        take_back()
        again = functools.partial(for_each_rank, g, run, body)
        return list(branch(g, error.condition, again, again))


def loop(g: Builder, turns: Term | None, start: Term, carried: Sequence[Value], body: Body) -> list[Any]:
    """Run `body` at most `turns` times, while it and `start` say so. Returns the carried values, then the stacks."""
    # Unrolling loops within loops would multiply the nodes.
    results = unrolled(g, turns, start, carried, body, 1 if g.scope.turns else UNROLLED_TURNS)
    return repeated(g, turns, start, carried, body) if results is None else results


def unrolled(
    g: Builder, turns: Term | None, start: Term, carried: Sequence[Any], body: Body, most: int
) -> list[Any] | None:
    """The loop as straight-line work; or nothing, if it is longer than `most` turns or only a run can tell its end."""
    lessons = lessons_of(g, carried)
    if not (lessons.unrolls and start is True and isinstance(turns, int) and 0 < turns <= most):
        return None
    rows, outer, take_back = [], g.scope.turns, g.scope.checkpoint()
    for turn in range(turns):
        g.scope.turns = (*outer, turn)
        try:
            going, carried, stacked = body(turn, carried)
        finally:
            g.scope.turns = outer
        rows.append([g.unsqueeze(value, [0]) for value in stacked])
        if isinstance(going, Expr):
            lessons.unrolls = False
            take_back()
            return None
        if not going:
            break
    return [*carried, *(g.concat(column, 0) for column in zip(*rows, strict=True))]


def repeated(g: Builder, turns: Term | None, start: Term, carried: Sequence[Value], body: Body) -> list[Any]:
    """The loop as one of the host program."""
    lessons = lessons_of(g, carried)
    carries = [
        _Carry(value, steers(value) and at not in lessons.off_host, lessons.varying_axes.setdefault(at, set()))
        for at, value in enumerate(carried)
    ]
    while (results := _attempt(g, turns, start, carries, body)) is None:
        lessons.off_host |= {at for at, carry in enumerate(carries) if not carry.on_host}
    return results


@dataclass
class _Carry:
    """A carried value, and what has been found to vary about it."""

    first: Value
    on_host: bool
    varying_axes: set[int]

    def declare(self, g: Builder) -> Value:
        first = self.first
        if self.on_host:
            dtype = folding.host_type(first.dtype)
            held = [g.new_symbol(term, None, dtype=dtype) for term in g.host_values(first)]
            return g.host_array(folding.objects(held, static(first.shape) or ()), first.dtype)
        shape = [g.new_symbol(size) if axis in self.varying_axes else size for axis, size in enumerate(first.shape)]
        return g.new_value(shape, first.dtype)

    def learn(self, g: Builder, held: Value, following: Any) -> bool:
        """Whether `following` varies in a way that `held` did not allow for."""
        if not isinstance(following, Value) or (following.rank, following.dtype) != (held.rank, held.dtype):
            g.refuse(f"a carried value changes its rank or type, from {held} to {following}")
        before = (self.on_host, len(self.varying_axes))
        self.varying_axes |= {axis for axis, size in enumerate(held.shape) if size != following.shape[axis]}
        self.on_host &= following.is_known and not self.varying_axes
        return before != (self.on_host, len(self.varying_axes))


def _attempt(g: Builder, turns: Term | None, start: Term, carries: Sequence[_Carry], body: Body) -> list[Any] | None:
    """Emit the loop; or nothing, if its body shows that more varies than was thought."""
    outside = set(g.symbol_hints)
    turn = g.new_symbol(16 if turns is None else turns)
    going = g.new_symbol(True, dtype="bool")
    held = [carry.declare(g) for carry in carries]
    scope = g.scope.child()
    scope.turns += (turn,)
    with g.inside(scope):
        if turns is not None:
            scope.required[turn < turns] = None
        goes_on, following, rows = body(turn, held)
        following = [likeliest(g, value, _has_rank_of(own)) for value, own in zip(following, held, strict=True)]
    if any([carry.learn(g, *pair) for carry, *pair in zip(carries, held, following, strict=True)]):  # noqa: C419
        return None
    if turns is None and goes_on is True:
        g.refuse("it has neither a number of turns nor a condition that can end it")
    inside = set(g.symbol_hints) - outside
    # A stacked size that the body computes is kept in a symbol, and must be the same at every turn.
    kept: dict[Term, Expr] = {
        size: g.new_symbol(size)
        for row in rows
        for size in row.shape
        if isinstance(size, Expr) and any(each.name in inside for each in symbols(size))
    }
    counted = turns is not None and start is True and goes_on is True and not kept
    count = expr.maximum(turns, 0) if counted and turns is not None else turn
    stacks = [g.new_value([count, *(kept.get(size, size) for size in row.shape)], row.dtype) for row in rows]
    with g.inside(scope):
        for size, symbol in kept.items():
            g.require(
                expr.eq(turn, 0) | expr.eq(size, symbol), "a stacked output changes size, from {} to {}", symbol, size
            )
        sources = [g.tensor(row).name for row in rows]
        for source, row, stack in zip(sources, rows, stacks, strict=True):
            if not counted:
                g.step(Allocate(stack.name, (turn + 1) * row.size, keep=True))
            g.step(Copy(source, stack.name, row.size, target_offset=turn * row.size))
        _set(g, held, following, {turn: turn + 1, going: goes_on, **{symbol: size for size, symbol in kept.items()}})
        scope.close_region()
    _set(g, held, [carry.first for carry in carries], {turn: 0, going: start, **dict.fromkeys(kept.values(), 0)})
    for stack in stacks:
        g.step(Allocate(stack.name, stack.size if counted else 0))
    g.step(Loop(going if turns is None else going & (turn < turns), tuple(scope.items)))
    return [*held, *stacks]


def _has_rank_of(value: Value) -> Callable[[Any], bool]:
    return lambda other: isinstance(other, Value) and other.rank == value.rank


def _set(g: Builder, held: Sequence[Value], values: Sequence[Value], assigned: dict[Expr, Term]) -> None:
    """Give the carried values their next content, all at once."""
    copies = []
    for target, value in zip(held, values, strict=True):
        if target.terms is not None:
            assigned |= zip(target.terms.flat, g.host_values(value), strict=True)
        elif value.name != target.name:
            pairs = zip(target.shape, value.shape, strict=True)
            assigned |= {own: size for own, size in pairs if isinstance(own, Expr) and own != size}
            if any(value.name == other.name for other in held):  # an earlier copy may overwrite it
                value = g.map(lambda element: element, value, op="identity")
            copies.append((g.tensor(value).name, target.name, value.size))
    for copy in copies:
        copy_into(g, *copy)
    g.step(Assign(tuple(assigned), tuple(assigned.values())))
