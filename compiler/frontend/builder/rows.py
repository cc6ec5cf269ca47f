"""Work along one axis of a tensor, as work on the rows of a matrix."""

from __future__ import annotations

from collections.abc import Sequence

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
