"""Loops that carry sequences, as loops that carry tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from ...ir.expr import Term
from ..builder import Builder
from ..builder.branches import follow
from ..builder.loops import Body, known_symbols, lessons_of, repeated, unrolled
from ..builder.value import GrowingSequence, StackedSequence, TensorSequence, Value, options_of
from .packing import (
    Layout,
    NotOnlyAppendingError,
    common_layout,
    from_tensors,
    layout_of,
    pack,
    tensors_of,
)

MAX_SEQUENCE_LENGTH = 1024  # a longer one is kept as the rows of one tensor


class _WidenedError(Exception):
    """The body makes items that the carried sequences' layouts did not allow for."""


def loop_with_sequences(g: Builder, turns: Term | None, start: Term, carried: Sequence[Any], body: Body) -> list[Any]:
    """`loops.loop`, where some carried values are sequences."""
    if any(value is None for value in carried):
        g.refuse("it carries an optional that is empty")
    if (results := unrolled(g, turns, start, carried, body, MAX_SEQUENCE_LENGTH)) is not None:
        return results
    lists = [at for at, value in enumerate(carried) if not isinstance(value, Value)]
    firsts = {at: list(layout_of(carried[at])) for at in lists}
    lessons = lessons_of(g, carried)
    if lessons.only_appends:
        with contextlib.suppress(NotOnlyAppendingError):
            return _appending(g, turns, start, carried, body, firsts)
        lessons.only_appends = False
    layouts = {at: common_layout(g, firsts[at]) for at in lists if firsts[at]}
    while True:
        with contextlib.suppress(_WidenedError):
            return _packed(g, turns, start, carried, body, layouts)


def _appending(
    g: Builder, turns: Term | None, start: Term, carried: Sequence[Any], body: Body, lists: dict[int, list[Layout]]
) -> list[Any]:
    """A sequence that gains items of one shape at each turn is a stacked output by another name."""
    known = known_symbols(g)

    def turn(number: Term, tensors: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        values = list(tensors)
        for at in lists:
            values.insert(at, GrowingSequence(at))
        going, following, rows = body(number, values)
        gained = []
        for at, earlier in lists.items():
            if not isinstance(following[at], GrowingSequence) or following[at].origin != at or not following[at].items:
                raise NotOnlyAppendingError
            new = TensorSequence(following[at].items)
            if common_layout(g, [*earlier, *layout_of(new)]).within(known).ragged_axes:
                raise NotOnlyAppendingError
            gained += tensors_of(pack(g, new))
        return going, [value for at, value in enumerate(following) if at not in lists], [*rows, *gained]

    results = repeated(g, turns, start, [value for value in carried if isinstance(value, Value)], turn)
    results, stacks = results[: -len(lists)], results[-len(lists) :]
    for at, stack in zip(lists, stacks, strict=True):
        earlier = tensors_of(pack(g, carried[at])) if lists[at] else []
        rows = g.reshape(stack, (stack.shape[0] * stack.shape[1], *stack.shape[2:]))
        results.insert(at, StackedSequence(g.concat([*earlier, rows], 0)))
    return results


def _packed(
    g: Builder, turns: Term | None, start: Term, carried: Sequence[Any], body: Body, layouts: dict[int, Layout]
) -> list[Any]:
    """Any other use. A sequence with no layout is one that has been empty so far."""
    known = known_symbols(g)

    def flat(values: Sequence[Any]) -> list[Any]:
        tensors: list[Value] = []
        for at, value in enumerate(values):
            if at in layouts:
                tensors += follow(g, value, lambda each, at=at: tensors_of(pack(g, each, layouts[at])))  # type: ignore[misc]
            elif isinstance(carried[at], Value):
                tensors.append(value)
        return tensors

    def restored(tensors: Sequence[Value]) -> list[Any]:
        """The carried values, then whatever follows them."""
        rest = iter(tensors)
        values = [
            from_tensors(rest, layouts[at]) if at in layouts else next(rest) if isinstance(first, Value) else first
            for at, first in enumerate(carried)
        ]
        return [*values, *rest]

    def turn(number: Term, tensors: Sequence[Any]) -> tuple[Term, Sequence[Any], Sequence[Value]]:
        going, following, rows = body(number, restored(tensors))
        before = dict(layouts)
        for at, value in enumerate(following):
            sequences = [] if isinstance(carried[at], Value) else options_of(value)
            if found := [layout for each in sequences for layout in layout_of(each)]:
                layouts[at] = common_layout(g, [*found, layouts.get(at, found[0])]).within(known)
        if layouts != before:
            raise _WidenedError
        return going, flat(following), rows

    return restored(repeated(g, turns, start, flat(carried), turn))
