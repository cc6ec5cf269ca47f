"""Scans, sorts and scatters as values: the kinds of `kernels/special`, and what is built directly on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....ir import expr
from ....ir.expr import Expr, Operand, Term
from ....ir.graph import word_type
from ....ir.indexing import Lambda, unflatten
from ...builder import Builder, Value
from .elements import Index

_SIGN = 2**31


def running(g: Builder, combiner: str, rows: Value) -> Value:
    """The running `sum`, `prod` or `logsumexp` along each row of a matrix."""
    if 0 in rows.shape or rows.shape[1] == 1:
        return rows
    return g.operator("scan", {"x": rows}, {"out": (rows.shape, rows.dtype)}, {"combiner": combiner})[0]


def sort_key(element: Expr) -> Term:
    """A uint32 that orders as the element does. The two zeros are equal, and NaN comes last."""
    if element.dtype in ("bool", "uint32"):
        return expr.cast(element, "uint32")
    bits = expr.bitcast(element, "uint32")
    if element.dtype == "int32":
        return expr.apply("xor", bits, _SIGN)
    key = expr.select(bits > _SIGN, expr.apply("not", bits), bits | _SIGN)
    return expr.select(expr.apply("isnan", element), 2**32 - 1, key)


def sorted_positions(g: Builder, rows: Value, count: Term, *, descending: bool = False) -> Value:
    """For each row of a matrix, the positions of its first `count` elements in order. Ties keep their order."""
    shape = (rows.shape[0], count)
    if 0 in shape or rows.shape[1] == 1:
        return g.full(shape, 0, "int64")

    def key(*index: Term) -> Term:
        return expr.apply("not", sort_key(rows[index])) if descending else sort_key(rows[index])

    return g.operator("sort", {"key": Lambda.over(rows.shape, key)}, {"out": (shape, "int64")}, fuses_epilogue=False)[0]


def scatter(
    g: Builder,
    combiner: expr.Combiner,
    base: Value,
    shape: Sequence[Term],
    place: Callable[[Index], Term],
    update: Callable[[Index, Term], Operand],
) -> Value:
    """`base`, with `update(index, its number)` joined in at the flat offset `place(index)` for each index in `shape`.

    A negative place is skipped.
    """
    count = expr.product(shape)
    if count == 0 or base.size == 0:
        return base
    dtype = "int32" if base.dtype == "bool" else base.dtype
    flat = g.reshape(g.cast(base, dtype), [base.size])
    reads = {
        "base": Lambda.over(flat.shape, lambda i: flat[i]),
        "place": Lambda.over([count], lambda j: expr.cast(place(unflatten(j, shape)), "int32")),
        "update": Lambda.over([count], lambda j: expr.cast(update(unflatten(j, shape), j), word_type(dtype))),
    }
    (result,) = g.operator("scatter", reads, {"out": (flat.shape, dtype)}, {"combiner": combiner}, fuses_epilogue=False)
    return g.reshape(g.cast(result, base.dtype), base.shape)


def last_writers(g: Builder, places: Sequence[Term], shape: Sequence[Term], place: Callable[[Index], Term]) -> Value:
    """For each of `places`, the number of the last index in `shape` that names it, or -1."""
    return scatter(g, "max", g.full(places, -1, "int64"), shape, place, lambda _, number: number)


def counted(g: Builder, flags: Value) -> tuple[Value, Term]:
    """For a vector of booleans: how many are set up to and with each, and how many in all, which is read back."""
    (length,) = flags.shape
    ranks = g.reshape(running(g, "sum", g.reshape(g.cast(flags, "int32"), (1, length))), [length])
    last = g.compute((), "int32", lambda: expr.select(length > 0, ranks[expr.maximum(length - 1, 0)], 0))
    return ranks, expr.minimum(g.host_value(last, low=0, hint=expr.ceil_div(length, 2)), length)


def true_positions(g: Builder, flags: Value) -> Value:
    """The flat offsets of the elements that are true, in order."""
    if flags.recipe is not None:
        return g.constant(g.array(flags).ravel().nonzero()[0], "int64")
    flags = g.reshape(flags, [flags.size])
    ranks, count = counted(g, flags)
    return last_writers(g, [count], flags.shape, lambda index: expr.select(flags[index], ranks[index] - 1, -1))
