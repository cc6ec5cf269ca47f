"""Operators that change a tensor's shape, but keep all of its elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....ir import expr
from ....ir.bounds import interval
from ....ir.expr import Expr, Term
from ....ir.program import Assign
from ....ir.rewrite import symbols
from ...builder import Builder, Value
from ...builder.branches import branch, known_truth
from ..registry import converts

_OPEN_AXES = 5  # of a Squeeze with no axes; each doubles what follows it


def given_axes(g: Builder, operand: Value | None, attribute: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """Axes that later opsets take as an input, and earlier ones as an attribute."""
    if operand is None:
        return attribute
    return () if operand.size == 0 else g.ints(operand, "its axes")


@converts("Reshape", since=5)
def reshape(g: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    wanted = list(g.host_values(shape))
    if any(map(_may_be_inferred, wanted)):
        return g.reshape(x, _resolved_at_run_time(g, x, wanted, allowzero))
    if wanted.count(-1) > 1:
        g.refuse("its shape has more than one -1")
    return g.reshape(x, wanted if allowzero else _zeros_copied(g, x, wanted))


def _may_be_inferred(size: Term) -> bool:
    """Whether a computed size may be -1: one that comes from an input's values, or is chosen by a condition."""
    if not isinstance(size, Expr) or interval(size)[0] >= 0:
        return False
    return size.op == "select" or any(each.value[1] is None for each in symbols(size))


def _zeros_copied(g: Builder, x: Value, wanted: list[Term]) -> list[Term]:
    """A 0 copies the input's size. For a computed size, that choice is compiled only if some input needs it."""
    g.require(0 not in wanted[x.rank :], "a 0 in its shape copies an axis that its input lacks")
    pairs = list(zip(wanted, x.shape, strict=False))
    copied = [*(expr.select(expr.eq(size, 0), own, size) for size, own in pairs), *wanted[x.rank :]]
    rest = expr.product(size for size in copied if size != -1)
    is_valid = (rest > 0) & expr.eq(x.size % rest, 0) if -1 in wanted else expr.eq(x.size, rest)
    sizes = []
    for size, own, chosen in zip(wanted, [*x.shape, *[1] * len(wanted)], copied, strict=False):
        if not isinstance(size, Expr) or expr.eq(size, 0) == expr.eq(own, 0):
            sizes.append(size if isinstance(size, Expr) else chosen)
            continue
        copies = expr.eq(size, 0) & expr.ne(own, 0)
        if chosen != size and g.is_possible(_with_few_empty_axes(g, copies & is_valid)):
            sizes.append(chosen)
        else:
            g.require(expr.ne(size, 0) | expr.eq(own, 0), "a computed size is 0, which would copy the input's size")
            sizes.append(size)
    return sizes


def _with_few_empty_axes(g: Builder, case: Term) -> Term:
    """Nearly any reshape is valid if enough dimensions are 0, and none is worth slower indices."""
    own = [each for each in symbols(case) if g.dimensions.covers(each)]
    empty = sum(expr.cast(expr.eq(each, 0), "index") for each in own)
    return case & (empty <= (0 if g.dimensions.has_attention else 1))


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
def squeeze(g: Builder, x: Value, operand: Value | None = None, *, axes: tuple[int, ...] | None = None) -> Any:
    if chosen := given_axes(g, operand, axes):
        return _without(g, x, chosen)
    return _without_ones(g, x, 0, (), _OPEN_AXES)


def _without_ones(g: Builder, x: Value, axis: int, ones: tuple[int, ...], open_axes: int) -> Sequence[Any]:
    """Each dynamic size that may be 1 decides the rank, and so takes a branch."""
    if axis == x.rank:
        return [_without(g, x, ones)]
    is_one = expr.eq(x.shape[axis], 1)
    if known_truth(g, is_one) is None:
        if open_axes and g.is_possible(is_one):
            open_axes -= 1
        else:
            remedy = "fix that size with import --dim, or export the model with explicit axes"
            g.require(expr.logical_not(is_one), "a dynamic size is 1, which would change the rank", remedy=remedy)
    return branch(
        g,
        is_one,
        lambda: _without_ones(g, x, axis + 1, (*ones, axis), open_axes),
        lambda: _without_ones(g, x, axis + 1, ones, open_axes),
    )


def _without(g: Builder, x: Value, chosen: Sequence[int]) -> Value:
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
