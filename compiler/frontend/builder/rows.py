"""Work along one axis of a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...ir import expr
from ...ir.expr import Term
from .core import Builder
from .value import Value


def as_rows(g: Builder, x: Value, axis: int) -> Value:
    """`x` as a matrix with `axis` along its rows."""
    others = [at for at in range(x.rank) if at != axis]
    return g.reshape(g.transpose(x, [*others, axis]), [expr.product(x.shape[at] for at in others), x.shape[axis]])


def from_rows(g: Builder, rows: Value, shape: Sequence[Term], axis: int) -> Value:
    """The inverse of `as_rows` for a tensor of `shape`, whose rows may have changed in length."""
    last = len(shape) - 1
    spread = g.reshape(rows, [*shape[:axis], *shape[axis + 1 :], rows.shape[1]])
    return g.transpose(spread, [*range(axis), last, *range(axis, last)])


def over_trailing_axes(g: Builder, x: Value, axis: int, function: Callable[[Value, int], Value]) -> Value:
    """`function(x, axis)`, where that axis stands for itself and all those after it."""
    axis = g.axis(axis, x.rank)
    return g.reshape(function(g.reshape(x, (*x.shape[:axis], expr.product(x.shape[axis:]))), axis), x.shape)


def along(g: Builder, x: Value, axis: int | None) -> tuple[Value, int]:
    """No axis means the flattened tensor."""
    return (g.reshape(x, [x.size]), 0) if axis is None else (x, g.axis(int(axis), x.rank))


def item(g: Builder, x: Value, position: Term, axis: int = 0) -> Value:
    """`x` at a position that the caller knows to be in range, without that axis."""
    return g.reshape(g.slice(x, axis, position, 1), x.shape[:axis] + x.shape[axis + 1 :])


def flipped_if(g: Builder, is_backward: int, x: Value, axis: int) -> Value:
    return g.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1) if is_backward else x
