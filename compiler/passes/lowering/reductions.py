"""Long reductions inside maps become operators, which many threads share."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ...ir import expr
from ...ir.expr import Expr, Term
from ...ir.graph import Map
from ...ir.indexing import Lambda, broadcast_index, unflatten
from ...ir.rewrite import has_reduction, substitute
from ..compilation import Compilation
from ..statements import Statement, Statements

_SHORT = 32  # elements that one thread sums as fast as a workgroup does
_LONG = 1024  # beyond this, even plenty of rows do not make up for a serial loop
_PLENTY_OF_ROWS = 16384


def share_long_reductions(compilation: Compilation) -> None:
    for statements in compilation.statements.values():
        statements[:] = [each for statement in statements for each in _with_operators(statement, compilation)]


def _with_operators(statement: Statement, compilation: Compilation) -> list[Statement]:
    """The statement, after operators for the reductions that it gives up."""
    computation = statement.computation
    if not isinstance(computation, Map) or not has_reduction(computation.element.body):
        return [statement]
    into, axes, body = (
        Statements(statement.node, compilation.numbers),
        computation.element.axes,
        computation.element.body,
    )
    while found := [each for each in _innermost(expr.wrap(body), frozenset(axes)) if _is_long(each, compilation.size)]:
        body = substitute(body, {found[0]: _share(into, found[0], axes)})
    into.add(Map(computation.output, Lambda(axes, body)))
    return into.statements


def _innermost(node: Expr, axes: frozenset[Expr]) -> Iterator[Expr]:
    """Reductions that depend on the map's own axes alone, hold no others like them, and that no condition guards."""
    if has_reduction(node):
        inner = [
            each for arg in (node.args[:1] if node.op == "select" else node.args) for each in _innermost(arg, axes)
        ]
        yield from [node] if not inner and node.op == "reduce" and node.axes <= axes else inner


def _is_long(reduction: Expr, size: Callable[[Term], int]) -> bool:
    length = expr.product(axis.extent for axis in reduction.args[1:])
    if not isinstance(length, int):
        return expr.wrap(length).on_host
    rows = size(expr.product(axis.extent for axis in reduction.axes))
    return length > (_LONG if rows >= _PLENTY_OF_ROWS else _SHORT)


def _share(into: Statements, reduction: Expr, axes: tuple[Expr, ...]) -> Term:
    body, *bound = reduction.args
    kept = [axis for axis in axes if axis in reduction.axes]
    outer, inner = [axis.extent for axis in kept], [axis.extent for axis in bound]
    dtype: expr.DType = "int32" if body.dtype in ("index", "bool") else body.dtype

    def element(row: Term, k: Term) -> Term:
        index = (*unflatten(row, outer), *unflatten(k, inner))
        return expr.cast(substitute(body, dict(zip([*kept, *bound], index, strict=True))), dtype)

    read = Lambda.over({"row": expr.product(outer), "k": expr.product(inner)}, element)
    rows = into.operator("reduce", {"x": read}, read.shape[:1], {"combiner": reduction.value}, dtype=dtype)
    shaped = into.reshape(rows, into.tensor([axis.extent if axis in kept else 1 for axis in axes], dtype))
    value = shaped.at(*broadcast_index(axes, shaped.shape))
    return value > 0 if body.dtype == "bool" else expr.cast(value, body.dtype)
