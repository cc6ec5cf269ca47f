"""Sequences and optionals inside a graph. Presence is settled at compile time, and so are most lengths."""

from __future__ import annotations

from typing import Any, TypeAlias

from ...ir import expr
from ...ir.expr import Term
from .. import folding
from ..builder import Builder
from ..loops import MAX_SEQUENCE_LENGTH
from ..registry import converts
from ..value import GrowingSequence, StackedSequence, TensorSequence, Value
from .selection import split_into

AnySequence: TypeAlias = TensorSequence | StackedSequence | GrowingSequence


@converts("SequenceEmpty", since=11)
def empty(g: Builder, *, dtype: int = 1) -> TensorSequence:
    return TensorSequence(())


@converts("SequenceConstruct", since=11)
def construct(g: Builder, *items: Value) -> TensorSequence:
    return TensorSequence(items)


@converts("SequenceLength", since=11)
def length(g: Builder, sequence: AnySequence) -> Value:
    count = sequence.rows.shape[0] if isinstance(sequence, StackedSequence) else len(_items(g, sequence))
    return g.host_array(folding.objects([count], ()))


@converts("SequenceAt", since=11)
def item_at(g: Builder, sequence: AnySequence, position: Value) -> Value:
    if not isinstance(sequence, StackedSequence):
        items = _items(g, sequence)
        if position.recipe is not None or len({item.shape for item in items}) != 1:
            return items[_position(g, items, position, len(items) - 1)]
    return g.take(concatenate(g, sequence, axis=0, new_axis=1), g.reshape(position, ()), 0)


@converts("SequenceInsert", since=11)
def insert(g: Builder, sequence: AnySequence, item: Value, position: Value | None = None) -> AnySequence:
    if isinstance(sequence, GrowingSequence) and position is None:
        return GrowingSequence((*sequence.appended, item))
    if isinstance(sequence, StackedSequence) and position is None:
        return StackedSequence(g.concat([sequence.rows, g.unsqueeze(item, [0])], 0))
    items = _items(g, sequence)
    at = _position(g, items, position, len(items))
    return TensorSequence((*items[:at], item, *items[at:]))


@converts("SequenceErase", since=11)
def erase(g: Builder, sequence: AnySequence, position: Value | None = None) -> TensorSequence:
    items = _items(g, sequence)
    at = _position(g, items, position, len(items) - 1)
    return TensorSequence(items[:at] + items[at + 1 :])


def _items(g: Builder, sequence: AnySequence) -> tuple[Value, ...]:
    if not isinstance(sequence, TensorSequence):
        g.refuse("it needs a sequence whose length is fixed", "fix the length with import --dim or --const")
    return sequence.items


def _position(g: Builder, items: tuple[Value, ...], position: Value | None, last: int) -> int:
    (at,) = (last,) if position is None else g.ints(position, "its position")
    g.require(-len(items) <= at <= last, "the position {} is out of range for a sequence of {}", at, len(items))
    return at + len(items) if at < 0 else at


@converts("ConcatFromSequence", since=11)
def concatenate(g: Builder, sequence: AnySequence, *, axis: int, new_axis: int = 0) -> Value:
    if not isinstance(sequence, StackedSequence):
        items = _items(g, sequence)
        g.require(bool(items), "its sequence is empty")
        return g.concat([g.unsqueeze(item, [axis]) if new_axis else item for item in items], axis)
    g.require(sequence.rows.shape[0] > 0, "its sequence is empty")
    axis = g.axis(axis, sequence.rows.rank - 1 + new_axis)
    stacked = g.transpose(sequence.rows, [*range(1, axis + 1), 0, *range(axis + 1, sequence.rows.rank)])
    shape = stacked.shape
    return (
        stacked if new_axis else g.reshape(stacked, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))
    )


@converts("SplitToSequence", since=11)
def split_to_sequence(
    g: Builder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> AnySequence:
    axis = g.axis(axis, x.rank)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if split is not None and split.rank:
        return TensorSequence(tuple(split_into(g, x, axis, g.host_values(split))))
    part: Term = 1 if split is None else g.host_value(split)
    g.require(part > 0, "its parts have the size {}", part)
    count, drops_axis = expr.ceil_div(size, part), split is None and not keepdims
    if isinstance(count, int) and count <= MAX_SEQUENCE_LENGTH:
        items = split_into(g, x, axis, [expr.minimum(part, size - part * at) for at in range(count)])
        return TensorSequence(tuple(g.reshape(item, before + after) if drops_axis else item for item in items))
    g.require(expr.eq(size % part, 0), "a dynamic size of {} must split into equal parts of {}", size, part)
    parts = g.reshape(x, (*before, size // part, *([] if drops_axis else [part]), *after))
    return StackedSequence(g.transpose(parts, [axis, *range(axis), *range(axis + 1, parts.rank)]))


@converts("Optional", since=15)
def optional(g: Builder, element: Any = None, *, type: Any = None) -> tuple[Any]:
    return (element,)


@converts("OptionalHasElement", since=15)
def has_element(g: Builder, element: Any = None) -> Value:
    return g.constant(element is not None)


@converts("OptionalGetElement", since=15)
def get_element(g: Builder, element: Any) -> Any:
    g.require(element is not None, "its optional input is empty")
    return element
