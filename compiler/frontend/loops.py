"""Repeating a subgraph: unrolled where that is short or needed, and otherwise a loop of the host program."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ..ir import expr
from ..ir.expr import Expr, Term
from ..ir.program import Allocate, Assign, Copy, Loop
from ..ir.rewrite import symbols
from . import folding
from .branches import copy_into, steers
from .builder import Builder
from .value import GrowingSequence, StackedSequence, TensorSequence, Value, static

# (the turn, the carried values) -> whether to go on, the next carried values, and the values to stack
Body: TypeAlias = Callable[[Term, Sequence[Any]], tuple[Term, Sequence[Any], Sequence[Value]]]

UNROLLED_TURNS = 8
MAX_SEQUENCE_LENGTH = 1024  # a longer one is kept as the rows of one tensor


class _NotUnrollableError(Exception):
    """Whether the loop goes on is known only at run time."""


def loop(g: Builder, turns: Term | None, start: Term, carried: Sequence[Any], body: Body) -> list[Any]:
    """Run `body` at most `turns` times, while it and `start` say so. Returns the carried values, then the stacks."""
    only_tensors = all(isinstance(value, Value) for value in carried)
    # Unrolling loops within loops would multiply the nodes.
    most = MAX_SEQUENCE_LENGTH if not only_tensors else 1 if g.scope.turns else UNROLLED_TURNS
    if start is True and isinstance(turns, int) and 0 < turns <= most:
        with contextlib.suppress(_NotUnrollableError):
            with g.inside(g.scope.child()):  # a trial, which leaves nothing behind
                _unroll(g, turns, carried, body)
            return _unroll(g, turns, carried, body)
    if not only_tensors:
        return _appending(g, turns, start, carried, body)
    carries = [_Carry(value, steers(value)) for value in carried]
    while (results := _attempt(g, turns, start, carries, body)) is None:
        pass
    return results


def _appending(g: Builder, turns: Term | None, start: Term, carried: Sequence[Any], body: Body) -> list[Any]:
    """A sequence that starts empty and gains an item a turn is a stacked output by another name."""
    lists = [at for at, value in enumerate(carried) if not isinstance(value, Value)]
    remedy = "fix the number of turns with import --dim or --const"
    cause = "with a dynamic number of turns, it can only append one item a turn to sequences that start empty"
    if any(carried[at] != TensorSequence(()) for at in lists):
        g.refuse(cause, remedy)

    def turn(number: Term, tensors: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        values = list(tensors)
        for at in lists:
            values.insert(at, GrowingSequence())
        going, following, rows = body(number, values)
        if any(not isinstance(following[at], GrowingSequence) or len(following[at].appended) != 1 for at in lists):
            g.refuse(cause, remedy)
        tensors = [value for at, value in enumerate(following) if at not in lists]
        return going, tensors, [*rows, *(following[at].appended[0] for at in lists)]

    results = loop(g, turns, start, [value for value in carried if isinstance(value, Value)], turn)
    results, stacks = results[: -len(lists)], results[-len(lists) :]
    for at, stack in zip(lists, stacks, strict=True):
        results.insert(at, StackedSequence(stack))
    return results


def _unroll(g: Builder, turns: int, carried: Sequence[Any], body: Body) -> list[Any]:
    rows, outer = [], g.scope.turns
    for turn in range(turns):
        g.scope.turns = (*outer, turn)
        going, carried, stacked = body(turn, carried)
        g.scope.turns = outer
        rows.append([g.unsqueeze(value, [0]) for value in stacked])
        if isinstance(going, Expr):
            raise _NotUnrollableError
        if not going:
            break
    return [*carried, *(g.concat(column, 0) for column in zip(*rows, strict=True))]


@dataclass
class _Carry:
    """A carried value, and what has been found to vary about it."""

    first: Value
    on_host: bool
    varying_axes: set[int] = field(default_factory=set)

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
    if any([carry.learn(g, *pair) for carry, *pair in zip(carries, held, following, strict=True)]):  # noqa: C419
        return None
    if turns is None and goes_on is True:
        g.refuse("it has neither a number of turns nor a condition that can end it")
    inside = set(g.symbol_hints) - outside
    # A stacked size that the body computes is kept in a symbol, and must be the same at every turn.
    kept = {
        size: g.new_symbol(size)
        for row in rows
        for size in row.shape
        if isinstance(size, Expr) and any(each.name in inside for each in symbols(size))
    }
    counted = turns is not None and start is True and goes_on is True and not kept
    count = expr.maximum(turns, 0) if counted and turns is not None else turn
    stacks = [g.new_value([count, *(kept.get(size, size) for size in row.shape)], row.dtype) for row in rows]  # type: ignore[arg-type]
    with g.inside(scope):
        for size, symbol in kept.items():
            g.require(
                expr.eq(turn, 0) | expr.eq(size, symbol), "a stacked output changes size, from {} to {}", symbol, size
            )
        sources = [g.tensor(row).name for row in rows]
        for source, row, stack in zip(sources, rows, stacks, strict=True):
            if not counted:
                g.step(Allocate(stack.name, (turn + 1) * row.size, keep=True))
            g.step(Copy(source, stack.name, row.size, 0, turn * row.size))
        _set(g, held, following, {turn: turn + 1, going: goes_on, **{symbol: size for size, symbol in kept.items()}})
        scope.close_region()
    _set(g, held, [carry.first for carry in carries], {turn: 0, going: start, **dict.fromkeys(kept.values(), 0)})
    for stack in stacks:
        g.step(Allocate(stack.name, stack.size if counted else 0))
    g.step(Loop(going if turns is None else going & (turn < turns), tuple(scope.items)))
    return [*held, *stacks]


def _set(g: Builder, held: Sequence[Value], values: Sequence[Value], assigned: dict[Expr, Term]) -> None:
    """Give the carried values their next content, all at once."""
    copies = []
    for target, value in zip(held, values, strict=True):
        if target.terms is not None:
            assigned |= zip(target.terms.flat, g.host_values(value), strict=True)
        elif value is not target:
            pairs = zip(target.shape, value.shape, strict=True)
            assigned |= {own: size for own, size in pairs if isinstance(own, Expr) and own != size}
            if any(value is other for other in held):  # an earlier copy may overwrite it
                value = g.map(lambda element: element, value, op="identity")
            copies.append((g.tensor(value).name, target.name, value.size))
    for copy in copies:
        copy_into(g, *copy)
    g.step(Assign(tuple(assigned), tuple(assigned.values())))
