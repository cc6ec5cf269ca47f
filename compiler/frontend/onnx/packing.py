"""A sequence as a fixed number of tensors, so that its length can wait for run time."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ...ir import expr
from ...ir.expr import Term
from ...ir.rewrite import symbols
from ..builder import Builder, folding
from ..builder.value import GrowingSequence, RaggedSequence, StackedSequence, TensorSequence, Value

Packed: TypeAlias = StackedSequence | RaggedSequence
AnySequence: TypeAlias = TensorSequence | StackedSequence | RaggedSequence | GrowingSequence


class NotOnlyAppendingError(Exception):
    """A loop's body does more with a `GrowingSequence` than append to it."""


@dataclass(frozen=True)
class Layout:
    """What a sequence's items have in common. A size is None where they may differ."""

    dtype: str
    sizes: tuple[Term | None, ...]

    @property
    def ragged_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.sizes) if size is None]

    def within(self, known: Container[str]) -> Layout:
        """Without the sizes that need other symbols than `known`."""
        return Layout(
            self.dtype,
            tuple(None if s is None or any(each.name not in known for each in symbols(s)) else s for s in self.sizes),
        )


def layout_of(sequence: AnySequence) -> Iterator[Layout]:
    """Its own, or else each item's."""
    match sequence:
        case TensorSequence(items):
            yield from (Layout(item.dtype, item.shape) for item in items)
        case StackedSequence(rows):
            yield Layout(rows.dtype, rows.shape[1:])
        case RaggedSequence(elements, _, sizes):
            yield Layout(elements.dtype, sizes)
        case _:
            raise NotOnlyAppendingError


def common_layout(g: Builder, layouts: Sequence[Layout]) -> Layout:
    if len({(each.dtype, len(each.sizes)) for each in layouts}) > 1:
        cause = "a sequence whose length or positions are known only at run time has items of different ranks or types"
        g.refuse(cause, "fix the length and the positions with import --dim or --const")
    columns = zip(*(each.sizes for each in layouts), strict=True)
    return Layout(layouts[0].dtype, tuple(column[0] if len(set(column)) == 1 else None for column in columns))


def pack(g: Builder, sequence: AnySequence, layout: Layout | None = None) -> Packed:
    """The sequence in `layout`, which must allow for all of its items."""
    layout = layout or common_layout(g, list(layout_of(sequence)))
    if not layout.ragged_axes:
        return sequence if isinstance(sequence, StackedSequence) else _stacked(g, _listed(sequence), layout)
    match sequence:
        case RaggedSequence(elements, table, sizes):
            own = Layout(elements.dtype, sizes)
            if own == layout:
                return sequence
            count, columns = table.shape[0], dict(zip(own.ragged_axes, range(len(sizes)), strict=False))
        case StackedSequence(rows):
            elements, count, sizes, columns = g.reshape(rows, [rows.size]), rows.shape[0], rows.shape[1:], {}
        case _:
            return _ragged(g, _listed(sequence), layout)
    parts = [
        g.slice(table, 1, columns[axis], 1)
        if (size := sizes[axis]) is None
        else g.expand(g.host_array([size], "int32"), [count, 1])
        for axis in layout.ragged_axes
    ]
    return RaggedSequence(elements, g.concat(parts, 1), layout.sizes)


def _listed(sequence: AnySequence) -> tuple[Value, ...]:
    if not isinstance(sequence, TensorSequence):
        raise NotOnlyAppendingError
    return sequence.items


def _stacked(g: Builder, items: Sequence[Value], layout: Layout) -> StackedSequence:
    if not items:
        return StackedSequence(g.full([0, *(size for size in layout.sizes if size is not None)], 0, layout.dtype))
    return StackedSequence(g.concat([g.unsqueeze(item, [0]) for item in items], 0))


def _ragged(g: Builder, items: Sequence[Value], layout: Layout) -> RaggedSequence:
    axes = layout.ragged_axes
    if not items:
        return RaggedSequence(g.full([0], 0, layout.dtype), g.full([0, len(axes)], 0, "int32"), layout.sizes)
    rows = [g.host_array(folding.objects([item.shape[a] for a in axes], (1, len(axes))), "int32") for item in items]
    return RaggedSequence(
        g.concat([g.reshape(item, [item.size]) for item in items], 0), g.concat(rows, 0), layout.sizes
    )


def tensors_of(sequence: Packed) -> list[Value]:
    return [sequence.rows] if isinstance(sequence, StackedSequence) else [sequence.elements, sequence.table]


def from_tensors(tensors: Iterator[Value], layout: Layout) -> Packed:
    """The inverse of `tensors_of`. It takes as many as it needs."""
    if layout.ragged_axes:
        return RaggedSequence(next(tensors), next(tensors), layout.sizes)
    return StackedSequence(next(tensors))


def count_of(sequence: AnySequence) -> Term:
    return tensors_of(sequence)[-1].shape[0] if isinstance(sequence, Packed) else len(_listed(sequence))


def item_shape(sequence: RaggedSequence, ragged_sizes: Sequence[Term]) -> list[Term]:
    remaining = iter(ragged_sizes)
    return [next(remaining) if size is None else size for size in sequence.sizes]


def locate(g: Builder, sequence: RaggedSequence, position: Term) -> tuple[Term, list[Term]]:
    """Where an item starts among the elements, and its shape. This takes a read back."""
    table = sequence.table
    count, width = table.shape[0], len(Layout("", sequence.sizes).ragged_axes)

    def ragged_size(item: Term) -> Term:
        return expr.product(expr.cast(table[item, column], "index") for column in range(width))

    def element(column: Term) -> Term:
        start = expr.reduce("sum", [count], lambda k: expr.cast(expr.select(k < position, ragged_size(k), 0), "int32"))
        size = table[expr.minimum(position, count - 1), expr.minimum(column, width - 1)]
        return expr.select(column < width, expr.select(position < count, size, 0), start)

    *sizes, start = g.host_values(g.compute([width + 1], "int32", element), low=0)
    return start * expr.product(item_shape(sequence, [1] * width)), item_shape(sequence, sizes)


def spliced(g: Builder, sequence: AnySequence, position: Term | None, removed: int, added: Sequence[Value]) -> Packed:
    """With `added` in place of `removed` items at `position`, or at the end."""
    new = TensorSequence(tuple(added))
    layout = common_layout(g, [*layout_of(sequence), *layout_of(new)])
    old, middle = pack(g, sequence, layout), tensors_of(pack(g, new, layout))
    if position is None:
        return from_tensors((g.concat(pair, 0) for pair in zip(tensors_of(old), middle, strict=True)), layout)
    spans: list[tuple[Term, Term]] = [(position, position + removed)]
    if isinstance(old, RaggedSequence):
        start, shape = locate(g, old, position)
        spans.insert(0, (start, start + removed * expr.product(shape)))
    joined = (
        g.concat([g.slice(x, 0, 0, start), inserted, g.slice(x, 0, end, x.shape[0] - end)], 0)
        for x, inserted, (start, end) in zip(tensors_of(old), middle, spans, strict=True)
    )
    return from_tensors(joined, layout)
