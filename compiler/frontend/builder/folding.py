"""Work on small arrays of expressions, which the compiler or the host program does in place of the GPU."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...ir import expr
from ...ir.expr import DType, Expr, Term
from ...ir.indexing import Lambda, flatten
from ...ir.recipes import Array
from ...ir.rewrite import rebuild

_UNROLLED_TERMS = 256


def host_type(dtype: str) -> DType:
    """The host computes with every integer type at full width."""
    return "bool" if dtype == "bool" else "float32" if "float" in dtype else "index"


def objects(items: Sequence[Any], shape: Sequence[int]) -> Array:
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(shape)


def terms_of(array: Array) -> Array:
    """A constant as an array of terms."""
    dtype = host_type(array.dtype.name)
    return objects([expr.plain(expr.const(number, dtype)) for number in array.ravel().tolist()], array.shape)


def number_of(term: Term) -> int | float | None:
    return term if not isinstance(term, Expr) else term.number if term.op == "const" else None


def is_long(term: Expr) -> bool:
    """Whether arithmetic on it would recurse deeply, or multiply out into very many products."""
    rows = term.value if term.op == "poly" else ()
    return _depth(term) > 64 or len(rows) > 32 or any(len(factors) > 16 for _, factors in rows)


def _depth(term: Expr) -> int:
    if "depth" not in term.memo:
        term.memo["depth"] = 1 + max(map(_depth, term.args), default=0)
    return int(term.memo["depth"])


def each(function: Callable[..., Term], *arrays: Array) -> Array:
    """`function` at each position of the broadcast arrays."""
    spread = np.broadcast_arrays(*arrays)
    return objects([function(*items) for items in zip(*(part.flat for part in spread), strict=True)], spread[0].shape)


def pick(terms: Array, index: Sequence[Term]) -> Term:
    """`terms[index]`, where the index may be known only at run time."""
    offset = flatten(index, terms.shape)
    items: list[Term] = list(terms.flat)
    if isinstance(offset, int):
        return items[min(max(offset, 0), len(items) - 1)]
    chosen = items[-1]
    for position in reversed(range(len(items) - 1)):
        chosen = expr.select(expr.eq(offset, position), items[position], chosen)
    return chosen


class _NeedsGpuError(Exception):
    """The host program has no way to compute this."""


def evaluate(element: Lambda, arrays: Mapping[str, Array]) -> tuple[Array, list[tuple[Term, str]]] | None:
    """`element` at every position, with loads taken from `arrays`; and the checks in it, each with its cause."""
    checks: list[tuple[Term, str]] = []

    def visit(node: Expr, done: dict[Expr, Term], guard: Term) -> Term:
        if node not in done:
            done[node] = compute(node, done, guard)
        return done[node]

    def compute(node: Expr, done: dict[Expr, Term], guard: Term) -> Term:
        if node.op == "bitcast" or node.dtype == "uint32":
            raise _NeedsGpuError
        if not node.args and node.op != "load":
            return node.number if node.dtype == "int32" else expr.plain(node)  # type: ignore[return-value]
        if node.op == "reduce":
            return unroll(node, done, guard)
        if node.op == "select":
            condition = visit(node.args[0], done, guard)
            if not isinstance(condition, Expr):
                return visit(node.args[1 if condition else 2], done, guard)
            taken = visit(node.args[1], dict(done), guard & condition)
            return expr.select(condition, taken, visit(node.args[2], dict(done), guard & expr.logical_not(condition)))
        args = [visit(arg, done, guard) for arg in node.args]
        if node.op == "load":
            return pick(arrays[node.name], args) if arrays[node.name].size else expr.cast(0, host_type(node.dtype))
        if node.op == "checked":
            checks.append((expr.logical_not(guard) | args[1], node.value))
            return args[0]
        if node.dtype == "int32" and node.op in ("and", "or", "xor", "not", "shift_left", "shift_right", "pow"):
            if not all(isinstance(arg, int) and abs(arg) < 2**31 for arg in args):
                raise _NeedsGpuError
            return int(expr.lift(rebuild(node, [expr.const(arg, "int32") for arg in args])).number)  # type: ignore[arg-type]
        return expr.cast(args[0], host_type(node.dtype)) if node.op == "cast" else rebuild(node, args)

    def unroll(node: Expr, done: dict[Expr, Term], guard: Term) -> Term:
        axes = node.args[1:]
        extents: list[Any] = [axis.extent for axis in axes]
        if any(isinstance(extent, Expr) for extent in extents) or not 0 < math.prod(extents) <= _UNROLLED_TERMS:
            raise _NeedsGpuError
        outer = {key: value for key, value in done.items() if key.op == "axis"}
        points = itertools.product(*map(range, extents))
        parts = [visit(node.args[0], outer | dict(zip(axes, point, strict=True)), guard) for point in points]
        return expr.combine(node.value, parts)

    shape: tuple[Any, ...] = element.shape
    try:
        points = [dict(zip(element.axes, point, strict=True)) for point in itertools.product(*map(range, shape))]
        terms = objects([visit(expr.wrap(element.body), dict(point), True) for point in points], shape)
    except _NeedsGpuError:
        return None
    return (terms, checks) if all(expr.wrap(condition).on_host for condition, _ in checks) else None
