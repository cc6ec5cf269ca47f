"""The builder's operations that move elements: broadcasts, reshapes, slices and gathers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir import expr, recipes
from ...ir.expr import Expr, Term
from ...ir.indexing import replaced
from ...ir.program import Shape
from ...ir.rewrite import nodes, symbols
from .value import CONSTANT_ELEMENTS, Value, fits, static
from .witness import has_witness

if TYPE_CHECKING:
    from .core import Builder

CONCAT_INPUTS = 6  # with the output and the status word, WebGPU's 8 bindings
_FEW_PIXELS = 8


# Sizes that must agree.


def same(g: Builder, first: Term, second: Term, what: str = "sizes") -> Term:
    """Require two sizes to be equal, and return the simpler one. `conform` then puts it in a value's shape."""
    g.dimensions.believe_names(first, second, always_meet=g.scope is g.main_scope)
    g.require(expr.eq(first, second), what + " must be equal, but are {} and {}", first, second)
    return _simpler(first, second)


def _simpler(first: Term, second: Term) -> Term:
    return min(first, second, key=lambda size: sum(1 for _ in nodes(size)))


def conform(g: Builder, x: Value, shape: Sequence[Term], what: str = "sizes") -> Value:
    """Require `x` to have `shape`, and return it with those very expressions as its sizes."""
    if x.shape == tuple(shape):
        return x
    if x.rank != len(shape):
        g.refuse(f"an operand has the shape {list(x.shape)}, where {list(shape)} is needed")
    for size, wanted in zip(x.shape, shape, strict=True):
        g.same(size, wanted, what)
    return _moved(x, g.compute(shape, x.dtype, lambda *index: x[index], op="identity"))


def broadcast_shapes(g: Builder, *shapes: Sequence[Term]) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    return tuple(functools.reduce(functools.partial(_broadcast_sizes, g), column) for column in columns)


def _broadcast_sizes(g: Builder, first: Term, second: Term) -> Term:
    """Either size may turn out to be 1. That costs index arithmetic, so only where some input makes it so."""
    if first == second or second == 1:
        return first
    if first == 1:
        return second
    parts = [g.broadcast_parts.get(size, frozenset([expr.wrap(size)])) for size in (first, second)]
    if parts[0] <= parts[1] or parts[1] <= parts[0]:
        return second if parts[0] <= parts[1] else first
    equal = expr.eq(first, second)
    usual = _usually_stretching(g, first, second)
    pairs = ((first, second), (second, first))
    stretching = [size for size, other in pairs if _may_stretch(g, size, other, is_rare=size not in usual)]
    cause = "the sizes {} and {} do not broadcast"
    if any(isinstance(size, Expr) and size not in stretching for size in (first, second)):
        cause += " to a size that the model takes"
    g.require(equal | expr.any_of(expr.eq(size, 1) for size in stretching), cause, first, second)
    if not stretching:
        g.dimensions.believe_names(first, second, always_meet=g.scope is g.main_scope)
        return _simpler(first, second)
    if has_witness(equal & (first > 1), ()):
        g.preferred.append(equal)
    if len(stretching) == 1:
        return second if stretching[0] == first else first
    ordered: list[Term] = [*sorted(parts[0] | parts[1], key=lambda size: size.digest)]
    joined = functools.reduce(lambda a, b: expr.select(expr.eq(b, 1), a, b), ordered)
    g.broadcast_parts[joined] = parts[0] | parts[1]
    return joined


def _usually_stretching(g: Builder, first: Term, second: Term) -> list[Term]:
    """Both, but for where that would undo the fusions of ordinary networks."""
    if (follower := g.dimensions.follower(first, second)) is not None:
        return [follower]
    return [] if _is_skip_connection(g, first, second) else [first, second]


def _is_skip_connection(g: Builder, first: Term, second: Term) -> bool:
    """A feature map beside its upsampled half broadcasts only at one pixel, and allowing that undoes a fusion."""
    if not g.dimensions.has_convolution or len(symbols(first)) != 1 or symbols(first) != symbols(second):
        return False
    stretches_far = (expr.eq(first, 1) & (second > _FEW_PIXELS)) | (expr.eq(second, 1) & (first > _FEW_PIXELS))
    return has_witness(expr.eq(first, second) & (first > _FEW_PIXELS), ()) and not has_witness(stretches_far, ())


def stretch(g: Builder, x: Value, leading: Shape, trailing: Shape = ()) -> Value:
    """`x` with each size either 1 or that of the broadcast shape `leading`, followed by the sizes `trailing`."""
    own = x.shape[: x.rank - len(trailing)]
    shape = tuple(1 if size == 1 else wanted for size, wanted in zip(own[::-1], leading[::-1], strict=False))[::-1]
    if shape + trailing == x.shape:
        return x

    def coordinate(at: Term, size: Term, wanted: Term) -> Term:
        agrees = size == wanted or expr.eq(size, wanted) in g.scope.required
        return at if agrees else expr.minimum(at, size - 1)

    def element(*index: Term) -> Term:
        return x[tuple(map(coordinate, index, x.shape, shape + trailing))]

    return _moved(x, g.compute(shape + trailing, x.dtype, element, op="broadcast_to"))


def broadcast(g: Builder, *values: Value) -> tuple[Shape, list[Value]]:
    """The broadcast shape, and the values in a form that `indexing.broadcast_index` can read."""
    shape = g.broadcast_shapes(*(each.shape for each in values))
    return shape, [g.stretch(each, shape) for each in values]


def expand(g: Builder, x: Value, shape: Sequence[Term]) -> Value:
    """`x` broadcast against `shape`."""
    result = _expanded(g, x, g.broadcast_shapes(x.shape, g.sizes(shape)))
    if result is not x:
        result.fill = x if x.size == 1 else x.fill
    return result


def _expanded(g: Builder, x: Value, full: Shape) -> Value:
    x = g.stretch(x, full)
    if [size for size in full if size != 1] == [size for size in x.shape if size != 1]:
        return g.reshape(x, full)
    sizes: Any = full
    if x.recipe is not None and fits(full, CONSTANT_ELEMENTS):
        return g.constant(recipes.broadcast(x.recipe, sizes))
    on_gpu = functools.partial(g.relax, "broadcast_to", [x], full)
    return _moved(x, g.fold([x], full, x.dtype, lambda terms: np.broadcast_to(terms, sizes), on_gpu))


# Views.


def reshape(g: Builder, x: Value, shape: Sequence[Term]) -> Value:
    """One size may be -1."""
    if -1 in shape:
        missing = _quotient(x.shape, [size for size in shape if size != -1])
        shape = [missing if size == -1 else size for size in shape]
    full = g.sizes(shape)
    if full == x.shape:
        return x
    cause = f"the shape [{', '.join(['{}'] * x.rank)}] cannot be reshaped to [{', '.join(['{}'] * len(full))}]"
    g.require(expr.eq(x.size, expr.product(full)), cause, *x.shape, *full)
    sizes = static(full)
    if x.recipe is not None and sizes is not None:
        return g.constant(recipes.reshape(x.recipe, sizes))
    on_gpu = functools.partial(g.node, "reshape", [x], full)
    result = _moved(x, g.fold([x], full, x.dtype, lambda terms: terms.reshape(sizes), on_gpu))
    if not result.is_known and static(x.shape) is not None:
        result.reshaped = x if x.reshaped is None else x.reshaped
    return result


def unsqueeze(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    added = g.axes(axes, x.rank + len(axes))
    sizes = iter(x.shape)
    return g.reshape(x, [1 if axis in added else next(sizes) for axis in range(x.rank + len(axes))])


def transpose(g: Builder, x: Value, axes: Sequence[int] | None = None) -> Value:
    order = tuple(reversed(range(x.rank))) if axes is None else g.axes(axes, x.rank)
    if len(order) != x.rank:
        g.refuse(f"{list(order)} is not a permutation of {x.rank} axes")
    if order == tuple(range(x.rank)):
        return x
    if x.recipe is not None:
        return g.constant(recipes.transpose(x.recipe, order))
    shape = [x.shape[axis] for axis in order]
    on_gpu = functools.partial(g.node, "permute_dims", [x], shape, axes=order)
    return _moved(x, g.fold([x], shape, x.dtype, lambda terms: terms.transpose(order), on_gpu))


# Joins and selections.


def concat(g: Builder, parts: Sequence[Value], axis: int) -> Value:
    first = parts[0]
    axis = g.axis(axis, first.rank)
    if any((part.rank, part.dtype) != (first.rank, first.dtype) for part in parts):
        g.refuse(f"its operands differ in rank or type: {', '.join(map(repr, parts))}")
    parts = [part for part in parts if part.shape[axis] != 0] or [first]
    what = "the sizes beside the joined axis"
    shape = [
        sum(column) if at == axis else functools.reduce(lambda a, b: g.same(a, b, what), column)
        for at, column in enumerate(zip(*(part.shape for part in parts), strict=True))
    ]
    if len(parts) == 1:
        return parts[0]
    parts = [g.conform(part, replaced(shape, axis, part.shape[axis])) for part in parts]
    constants = [part.recipe for part in parts if part.recipe is not None]
    is_weight = not all(part.is_known for part in parts)
    if len(constants) == len(parts) and (is_weight or fits(tuple(shape), CONSTANT_ELEMENTS)):
        return g.constant(recipes.concat(constants, axis))

    def on_gpu() -> Value:
        if len(parts) <= CONCAT_INPUTS:
            return g.relax("concat", parts, shape, axis=axis)
        step = math.ceil(len(parts) / CONCAT_INPUTS) if len(parts) > CONCAT_INPUTS**2 else CONCAT_INPUTS
        return g.concat([g.concat(parts[at : at + step], axis) for at in range(0, len(parts), step)], axis)

    return g.fold(parts, shape, first.dtype, lambda *arrays: np.concatenate(arrays, axis), on_gpu)


def strided_slice(g: Builder, x: Value, axis: int, start: Term, length: Term, step: Term = 1) -> Value:
    """`length` elements along `axis`, which the caller knows to be in range."""
    axis = g.axis(axis, x.rank)
    if (start, length, step) == (0, x.shape[axis], 1):
        return x
    if x.recipe is not None and isinstance(start, int) and isinstance(length, int) and isinstance(step, int):
        stop = start + length * step
        bounds = (start, stop if stop >= 0 else None, step) if length else (0, 0, 1)
        return g.constant(recipes.take_slice(x.recipe, axis, *bounds))

    def element(*index: Term) -> Term:
        return x[replaced(index, axis, start + index[axis] * step)]

    return _moved(x, g.compute(replaced(x.shape, axis, length), x.dtype, element, op="strided_slice"))


def take(g: Builder, x: Value, indices: Value, axis: int) -> Value:
    """numpy's `take`, checked."""
    axis = g.axis(axis, x.rank)
    if "int" not in indices.dtype:
        g.refuse(f"its indices have the type {indices.dtype}")
    size, end = x.shape[axis], axis + indices.rank
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    known = indices.constant
    cause = "the index {} is out of range for an axis of size {}"
    if indices.is_known and indices.size == 1:
        at = g.host_value(indices)
        g.require((at >= -size) & (at < size), cause, at, size)
        return g.reshape(g.slice(x, axis, expr.select(at < 0, at + size, at), 1), shape)
    if known is not None and known.size:
        for at in (int(known.min()), int(known.max())):
            g.require((at >= -size) & (at < size), cause, at, size)
        if x.recipe is not None and indices.recipe is not None and fits(shape, max(CONSTANT_ELEMENTS, x.recipe.size)):
            return g.constant(recipes.take(x.recipe, indices.recipe, axis))
    in_range = known is not None and (known >= 0).all()

    def element(*index: Term) -> Term:
        at = indices[index[axis:end]]
        return x[(*index[:axis], at if in_range else g.position(at, size), *index[end:])]

    return _moved(x, g.compute(shape, x.dtype, element, op="take"))


def _may_stretch(g: Builder, size: Term, other: Term, *, is_rare: bool) -> bool:
    """Sizes such as `n` and `n - n % 2` are 1 and 0 for the smallest input, which is not worth slower indices."""
    is_one = expr.eq(size, 1)
    if set(symbols(size)).isdisjoint(symbols(other)) or not has_witness(size > 1, ()):
        return g.is_possible(is_one & expr.ne(other, 1), is_rare=is_rare)
    return g.is_possible(is_one & (other > 1), is_rare=is_rare) or g.is_possible(is_one & (other < 1), is_rare=True)


def _moved(source: Value, result: Value) -> Value:
    result.input_name = source.input_name
    return result


def _quotient(sizes: Sequence[Term], divisors: Sequence[Term]) -> Term:
    """Sizes that stand on both sides cancel first, so that no sum is multiplied out and then divided."""
    left, rest = list(sizes), []
    for divisor in divisors:
        if divisor in left and divisor != 0:
            left.remove(divisor)
        else:
            rest.append(divisor)
    return expr.apply("floordiv", expr.product(left), expr.product(rest))
