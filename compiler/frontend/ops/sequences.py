"""Sequences and optionals inside a graph. Their lengths and presence are settled at compile time."""

from __future__ import annotations

from typing import Any

from ...ir import expr
from ...ir.expr import Term
from ..builder import Builder
from ..registry import converts
from ..value import TensorSequence, Value
from .selection import split_into

MAX_LENGTH = 4096


@converts("SequenceEmpty", since=11)
def empty(g: Builder, *, dtype: int = 1) -> TensorSequence:
    return TensorSequence(())


@converts("SequenceConstruct", since=11)
def construct(g: Builder, *items: Value) -> TensorSequence:
    return TensorSequence(items)


@converts("SequenceLength", since=11)
def length(g: Builder, sequence: TensorSequence) -> Value:
    return g.constant(len(sequence.items), "int64")


@converts("SequenceAt", since=11)
def item_at(g: Builder, sequence: TensorSequence, position: Value) -> Value:
    if position.recipe is None and len({item.shape for item in sequence.items}) == 1:
        return g.take(concatenate(g, sequence, axis=0, new_axis=1), g.reshape(position, ()), 0)
    return sequence.items[_position(g, sequence, position, len(sequence.items) - 1)]


@converts("SequenceInsert", since=11)
def insert(g: Builder, sequence: TensorSequence, item: Value, position: Value | None = None) -> TensorSequence:
    at = _position(g, sequence, position, len(sequence.items))
    return TensorSequence((*sequence.items[:at], item, *sequence.items[at:]))


@converts("SequenceErase", since=11)
def erase(g: Builder, sequence: TensorSequence, position: Value | None = None) -> TensorSequence:
    at = _position(g, sequence, position, len(sequence.items) - 1)
    return TensorSequence(sequence.items[:at] + sequence.items[at + 1 :])


def _position(g: Builder, sequence: TensorSequence, position: Value | None, last: int) -> int:
    count = len(sequence.items)
    (at,) = (last,) if position is None else g.ints(position, "its position")
    g.require(-count <= at <= last, "the position {} is out of range for a sequence of {}", at, count)
    return at + count if at < 0 else at


@converts("ConcatFromSequence", since=11)
def concatenate(g: Builder, sequence: TensorSequence, *, axis: int, new_axis: int = 0) -> Value:
    g.require(bool(sequence.items), "its sequence is empty")
    return g.concat([g.unsqueeze(item, [axis]) if new_axis else item for item in sequence.items], axis)


@converts("SplitToSequence", since=11)
def split_to_sequence(
    g: Builder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorSequence:
    axis = g.axis(axis, x.rank)
    size = x.shape[axis]
    if split is not None and split.rank:
        return TensorSequence(tuple(split_into(g, x, axis, g.host_values(split))))
    part: Term = 1 if split is None else g.host_value(split)
    g.require(part > 0, "its parts have the size {}", part)
    count = expr.ceil_div(size, part)
    if not isinstance(count, int) or count > MAX_LENGTH:
        g.refuse(f"its number of parts, {count}, must be fixed and at most {MAX_LENGTH}", "fix it with import --dim")
    items = split_into(g, x, axis, [expr.minimum(part, size - part * at) for at in range(count)])
    if split is None and not keepdims:
        items = [g.reshape(item, x.shape[:axis] + x.shape[axis + 1 :]) for item in items]
    return TensorSequence(tuple(items))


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
