"""Sequences and optionals inside a graph. A sequence is a list of values for as long as its length is known."""

from __future__ import annotations

from typing import Any

from ....ir import expr
from ....ir.expr import Term
from ...builder import Builder
from ...builder.value import (
    HOST_ELEMENTS,
    GrowingSequence,
    RaggedSequence,
    StackedSequence,
    TensorSequence,
    Value,
    fits,
)
from ..packing import AnySequence, Packed, count_of, locate, pack, spliced
from ..registry import converts
from ..sequence_loops import MAX_SEQUENCE_LENGTH
from .ragged import join_ragged, split_ragged
from .selection import split_into


@converts("SequenceEmpty", since=11)
def empty(g: Builder, *, dtype: int = 1) -> TensorSequence:
    return TensorSequence(())


@converts("SequenceConstruct", since=11)
def construct(g: Builder, *items: Value) -> TensorSequence:
    return TensorSequence(items)


@converts("SequenceLength", since=11)
def length(g: Builder, sequence: AnySequence) -> Value:
    return g.lift(count_of(sequence), "int64")


@converts("SequenceAt", since=11)
def item_at(g: Builder, sequence: AnySequence, position: Value) -> Value:
    g.require(count_of(sequence) > 0, "its sequence is empty")
    if isinstance(sequence, TensorSequence) and position.recipe is not None:
        return sequence.items[int(_position(g, sequence, position, -1))]  # type: ignore[arg-type]
    packed = pack(g, sequence)
    if isinstance(packed, StackedSequence):
        return g.take(packed.rows, g.reshape(position, ()), 0)
    start, shape = locate(g, packed, _position(g, sequence, position, -1))
    return g.reshape(g.slice(packed.elements, 0, start, expr.product(shape)), shape)


@converts("SequenceInsert", since=11)
def insert(g: Builder, sequence: AnySequence, item: Value, position: Value | None = None) -> AnySequence:
    if isinstance(sequence, GrowingSequence) and position is None:
        return GrowingSequence(sequence.origin, (*sequence.items, item))
    at = _position(g, sequence, position, 0)
    if isinstance(sequence, TensorSequence) and isinstance(at, int):
        return TensorSequence((*sequence.items[:at], item, *sequence.items[at:]))
    return spliced(g, sequence, None if position is None else at, 0, [item])


@converts("SequenceErase", since=11)
def erase(g: Builder, sequence: AnySequence, position: Value | None = None) -> AnySequence:
    g.require(count_of(sequence) > 0, "its sequence is empty")
    at = _position(g, sequence, position, -1)
    if isinstance(sequence, TensorSequence) and isinstance(at, int):
        return TensorSequence(sequence.items[:at] + sequence.items[at + 1 :])
    return spliced(g, sequence, at, 1, [])


def _position(g: Builder, sequence: AnySequence, position: Value | None, last: int) -> Term:
    """Counted from the start. `last` is the highest position, and the default, as counted from the end."""
    count = count_of(sequence)
    at = count + last if position is None else g.host_value(position, hint=0)
    g.require((at >= -count) & (at <= count + last), "the position {} is out of range for a sequence of {}", at, count)
    return expr.select(at < 0, at + count, at)


@converts("ConcatFromSequence", since=11)
def concatenate(g: Builder, sequence: AnySequence, *, axis: int, new_axis: int = 0) -> Value:
    g.require(count_of(sequence) > 0, "its sequence is empty")
    if isinstance(sequence, TensorSequence):
        return g.concat([g.unsqueeze(item, [axis]) if new_axis else item for item in sequence.items], axis)
    packed: Packed | Value = pack(g, sequence)
    if isinstance(packed, RaggedSequence):
        packed = join_ragged(g, packed, None if new_axis else g.axis(axis, len(packed.sizes)))
    return packed if isinstance(packed, Value) else _join_rows(g, packed, axis, new_axis)


def _join_rows(g: Builder, sequence: StackedSequence, axis: int, new_axis: int) -> Value:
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
    part: Term
    if split is None or not split.rank:
        part = 1 if split is None else g.host_value(split)
        g.require(part > 0, "its parts have the size {}", part)
        count = expr.ceil_div(size, part)
    elif split.recipe is not None or fits(split.shape, HOST_ELEMENTS):
        return TensorSequence(tuple(split_into(g, x, axis, g.host_values(split))))
    elif split.fill is not None:  # torch's repeat_interleave splits by a list of ones
        part, count = g.host_value(split.fill), split.size
        g.require(expr.eq(part * count, size), "its parts add up to {}, but the axis has {}", part * count, size)
    else:
        return _split_by_lengths(g, x, axis, g.cast(split, "int32"))
    drops_axis = split is None and not keepdims
    if isinstance(count, int) and count <= MAX_SEQUENCE_LENGTH:
        items = split_into(g, x, axis, [expr.minimum(part, size - part * at) for at in range(count)])
        return TensorSequence(tuple(g.reshape(item, before + after) if drops_axis else item for item in items))
    if split is not None and not split.rank and g.is_possible(expr.ne(size % part, 0)):
        return split_ragged(g, x, axis, g.compute([count], "int32", lambda at: expr.minimum(part, size - part * at)))
    g.require(expr.eq(size, count * part), "a dynamic size of {} must split into equal parts of {}", size, part)
    parts = g.reshape(x, (*before, count, *([] if drops_axis else [part]), *after))
    return StackedSequence(g.transpose(parts, [axis, *range(axis), *range(axis + 1, parts.rank)]))


def _split_by_lengths(g: Builder, x: Value, axis: int, lengths: Value) -> RaggedSequence:
    total, least = g.host_values(g.concat([g.reduce(op, lengths, keepdims=True) for op in ("sum", "min")], 0))
    g.require(expr.eq(total, x.shape[axis]), "its parts add up to {}, but the axis has {}", total, x.shape[axis])
    g.require(least >= 0, "a part has the size {}", least)
    return split_ragged(g, x, axis, lengths)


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
