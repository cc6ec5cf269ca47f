"""Gathers and scatters by element and by index tuple."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....ir import expr
from ....ir.expr import Term
from ....ir.indexing import flatten, replaced
from ...builder import Builder, Value, narrowing
from ..registry import converts
from .elements import Index, Ints, check_choice, check_integers, fixed_size, real
from .primitives import last_writers, scatter

_COMBINERS: dict[str, expr.Combiner] = {"add": "sum", "mean": "sum", "mul": "prod", "max": "max", "min": "min"}


def _element_addresses(g: Builder, x: Value, indices: Value, axis: int) -> Callable[[Index], Index]:
    axis = g.axis(axis, x.rank)
    check_integers(g, indices, "its indices")
    g.require(indices.rank == x.rank, "its indices have rank {}, and its data rank {}", indices.rank, x.rank)
    for at, (own, size) in enumerate(zip(indices.shape, x.shape, strict=True)):
        g.require(at == axis or own <= size, "its indices have size {} on axis {}, but its data {}", own, at, size)
    _check_not_empty(g, x.shape[axis], indices)
    return lambda index: replaced(index, axis, g.position(indices[index], x.shape[axis]))


def _tuple_addresses(g: Builder, sizes: Sequence[Term], indices: Value) -> tuple[int, Callable[[Index], Index]]:
    """The length of an index tuple, and the checked tuple at a position."""
    check_integers(g, indices, "its indices")
    g.require(indices.rank > 0, "its indices must have at least one axis")
    length = fixed_size(g, indices.shape[-1], "the last size of its indices")
    g.require(length <= len(sizes), "it has index tuples of {} for {} axes", length, len(sizes))
    _check_not_empty(g, expr.product(sizes[:length]), indices)
    return length, lambda index: tuple(g.position(indices[(*index, at)], sizes[at]) for at in range(length))


def _check_not_empty(g: Builder, size: Term, indices: Value) -> None:
    g.require((size > 0) | expr.eq(indices.size, 0), "an index is out of range for an empty axis")


@converts("GatherElements", since=11)
def gather_elements(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    address = _element_addresses(g, x, indices, axis)
    return g.compute(indices.shape, x.dtype, lambda *index: x[address(index)], op="take")


@converts("GatherND", since=11)
def gather_tuples(g: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    g.require(0 <= batch_dims < min(x.rank, indices.rank), "batch_dims must be below the ranks of its inputs")
    for size, other in zip(x.shape[:batch_dims], indices.shape, strict=False):
        g.same(size, other, "the batch sizes")
    length, address = _tuple_addresses(g, x.shape[batch_dims:], indices)
    outer = indices.rank - 1

    def element(*index: Term) -> Term:
        return x[(*index[:batch_dims], *address(index[:outer]), *index[outer:])]

    return g.compute(indices.shape[:outer] + x.shape[batch_dims + length :], x.dtype, element, op="take")


def _scatter_slices(
    g: Builder, x: Value, updates: Value, outer: int, length: int, address: Callable[[Index], Index], reduction: str
) -> Value:
    """`x[address(i)] = updates[i]`, where `i` has `outer` coordinates and an address has `length`."""
    check_choice(g, "reduction", reduction, ("none", *_COMBINERS))
    slots, writers = x.shape[:length], updates.shape[:outer]
    if updates.size == 0:
        return x

    def slot(index: Index) -> Term:
        return flatten(address(index), slots)

    if reduction == "none":  # finding the last writer first makes a repeated index deterministic
        winners = last_writers(g, slots, writers, slot)
        listed = g.reshape(updates, (expr.product(writers), *updates.shape[outer:]))

        def element(*index: Term) -> Term:
            winner = winners[index[:length]]
            return expr.select(winner >= 0, listed[(winner, *index[length:])], x[index])

        return g.compute(x.shape, x.dtype, element)

    def place(index: Index) -> Term:
        return flatten((*address(index[:outer]), *index[outer:]), x.shape)

    combiner = _COMBINERS[reduction]
    base = g.cast(x, "int32") if reduction == "mean" and x.dtype.endswith(("int8", "int16")) else x
    joined = scatter(g, combiner, base, updates.shape, place, lambda index, _: updates[index])
    if combiner in ("sum", "prod") and x.dtype in ("int64", "uint64"):
        estimate = scatter(
            g, combiner, g.cast(x, "float32"), updates.shape, place, lambda index, _: real(updates[index])
        )
        joined = g.map(narrowing.unless_overflowed, joined, estimate)
    if reduction != "mean":
        return g.map(lambda word: narrowing.wrap_around(word, x.dtype), joined)
    counts = scatter(g, "sum", g.full(slots, 1, "int32"), writers, slot, lambda *_: 1)

    def mean(*index: Term) -> Term:
        count = expr.cast(counts[index[:length]], joined[index].dtype)
        return joined[index] / count if x.is_float else joined[index] // count

    return g.compute(x.shape, x.dtype, mean)


@converts("Scatter", since=9)
@converts("ScatterElements", since=11)
def scatter_elements(
    g: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    updates = g.conform(updates, indices.shape, "the sizes of its indices and updates")
    return _scatter_slices(g, x, updates, x.rank, x.rank, _element_addresses(g, x, indices, axis), reduction)


@converts("ScatterND", since=11)
def scatter_tuples(g: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    length, address = _tuple_addresses(g, x.shape, indices)
    updates = g.conform(updates, indices.shape[:-1] + x.shape[length:], "the sizes of its updates and of their places")
    return _scatter_slices(g, x, updates, indices.rank - 1, length, address, reduction)


@converts("TensorScatter", since=24)
def tensor_scatter(
    g: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    check_choice(g, "mode", mode, ("linear", "circular"))
    axis = g.axis(axis, cache.rank)
    g.require(axis > 0, "its axis may not be the batch axis")
    capacity, length = cache.shape[axis], update.shape[axis]
    g.require(length <= capacity, "an update of {} does not fit in a cache of {}", length, capacity)
    update = g.conform(update, replaced(cache.shape, axis, length))
    firsts = g.full(cache.shape[:1], 0, "int64") if starts is None else g.conform(starts, cache.shape[:1])

    def element(*index: Term) -> Term:
        if mode == "circular":
            at = (index[axis] - expr.cast(firsts[index[0]], "index")) % expr.maximum(capacity, 1)
        else:
            at = index[axis] - g.position(firsts[index[0]], capacity - length + 1, "a write index", wraps=False)
        return expr.select((at >= 0) & (at < length), update[replaced(index, axis, at)], cache[index])

    return g.compute(cache.shape, cache.dtype, element)


@converts("MaxUnpool", since=9)
def max_unpool(
    g: Builder,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    rank = len(kernel_shape)
    strides, pads = strides or (1,) * rank, pads or (0,) * (2 * rank)
    spatial = zip(x.shape[2:], kernel_shape, strides, pads[:rank], pads[rank:], strict=True)
    shape = (*x.shape[:2], *((size - 1) * step + taps - before - after for size, taps, step, before, after in spatial))
    shape = g.sizes(shape if output_shape is None else g.host_values(output_shape))
    indices, size = g.conform(indices, x.shape, "the sizes of its input and indices"), expr.product(shape)
    zeros = g.full([size], 0, x.dtype)
    flat = _scatter_slices(g, zeros, x, x.rank, 1, lambda at: (g.position(indices[at], size, wraps=False),), "none")
    return g.reshape(flat, shape)


@converts("OneHot", since=9)
def one_hot(g: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis = g.axis(axis, indices.rank + 1)
    (classes,) = g.sizes([expr.cast(g.host_value(depth, hint=16), "index")])
    values = g.conform(values, [2], "the number of its values and 2")

    def element(*index: Term) -> Term:
        named = expr.cast(indices[index[:axis] + index[axis + 1 :]], "index")
        return values[expr.select(expr.eq(named, index[axis]) | expr.eq(named + classes, index[axis]), 1, 0)]

    return g.compute((*indices.shape[:axis], classes, *indices.shape[axis:]), values.dtype, element)
