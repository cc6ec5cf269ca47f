"""Operators that change a tensor's shape, but keep all of its elements."""

from __future__ import annotations

from ...ir import expr
from ...ir.bounds import interval
from ...ir.expr import Expr, Term
from ...ir.program import Assign
from ...ir.rewrite import symbols
from ..builder import Builder
from ..registry import converts
from ..value import Value


def given_axes(g: Builder, operand: Value | None, attribute: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """Axes that later opsets take as an input, and earlier ones as an attribute."""
    if operand is None:
        return attribute
    return () if operand.size == 0 else g.ints(operand, "its axes")


@converts("Reshape", since=5)
def reshape(g: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    wanted = list(g.host_values(shape))
    if any(each.value[1] is None for each in symbols(*(size for size in wanted if interval(size)[0] < 0))):
        return g.reshape(x, _resolved_at_run_time(g, x, wanted, allowzero))
    if wanted.count(-1) > 1:
        g.refuse("its shape has more than one -1")
    for axis, size in enumerate(wanted):
        own = x.shape[axis] if axis < x.rank else 1
        if size == 0 and not allowzero:
            g.require(axis < x.rank, "a 0 in its shape copies an axis that its input lacks")
            wanted[axis] = own
        elif isinstance(size, Expr) and not allowzero and expr.eq(size, 0) != expr.eq(own, 0):
            # Following that rule would put a choice in every size after this one.
            g.require(expr.ne(size, 0) | expr.eq(own, 0), "a computed size is 0, which would copy the input's size")
    return g.reshape(x, wanted)


def _resolved_at_run_time(g: Builder, x: Value, wanted: list[Term], allowzero: int) -> list[Term]:
    """Any of these sizes may turn out to be 0 or -1."""
    for axis, size in enumerate(wanted):
        g.require(size >= -1, "its shape has the size {}", size)
        if not allowzero and axis < x.rank:
            wanted[axis] = expr.select(expr.eq(size, 0), x.shape[axis], size)
    g.require(sum(expr.cast(size < 0, "index") for size in wanted) <= 1, "its shape has more than one -1")
    rest = expr.apply("floordiv", x.size, expr.product(expr.apply("abs", size) for size in wanted))
    sizes = [expr.select(size < 0, rest, size) for size in wanted]
    named = {size: g.new_symbol(size) for size in sizes if isinstance(size, Expr) and interval(size)[0] < 0}
    g.step(Assign(tuple(named.values()), tuple(named)))
    return [named.get(size, size) if isinstance(size, Expr) else size for size in sizes]


@converts("Flatten")
def flatten(g: Builder, x: Value, *, axis: int = 1) -> Value:
    axis = x.rank if axis == x.rank else g.axis(axis, x.rank)
    return g.reshape(x, [expr.product(x.shape[:axis]), expr.product(x.shape[axis:])])


@converts("Squeeze")
def squeeze(g: Builder, x: Value, operand: Value | None = None, *, axes: tuple[int, ...] | None = None) -> Value:
    chosen = given_axes(g, operand, axes)
    if not chosen:
        chosen = tuple(axis for axis, size in enumerate(x.shape) if size == 1)
        for size in x.shape:
            if isinstance(size, Expr):
                remedy = "fix that size with import --dim, or export the model with explicit axes"
                g.require(expr.ne(size, 1), "a dynamic size is 1, which would change the rank", remedy=remedy)
    removed = g.axes([*{axis % max(x.rank, 1): axis for axis in chosen}.values()], x.rank)
    for axis in removed:
        g.require(expr.eq(x.shape[axis], 1), "it removes an axis of size {}", x.shape[axis])
    x = g.conform(x, [1 if axis in removed else size for axis, size in enumerate(x.shape)])
    return g.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in removed])


@converts("Unsqueeze")
def unsqueeze(g: Builder, x: Value, operand: Value | None = None, *, axes: tuple[int, ...] | None = None) -> Value:
    return g.unsqueeze(x, given_axes(g, operand, axes) or ())


@converts("Transpose")
def transpose(g: Builder, x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return g.transpose(x, perm)


@converts("Expand", since=8)
def expand(g: Builder, x: Value, shape: Value) -> Value:
    return g.expand(x, g.host_values(shape))


@converts("Concat", since=4)
def concat(g: Builder, first: Value, *others: Value, axis: int) -> Value:
    return g.concat([first, *others], axis)
