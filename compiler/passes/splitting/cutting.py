"""A kernel over a range of one of its axes, and a kernel with some of its work given to a map."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from ...ir import expr, polynomial
from ...ir.expr import Expr, Term
from ...ir.indexing import Lambda, coordinates, flatten, unflatten
from ...ir.kinds import integers
from ...ir.program import Kernel, Write
from ...ir.rewrite import nodes, rewrite, substitute
from ...ir.storage import word_storage
from ...kernels.codegen.hooks import result_type
from ..statements import loads_in, replace_loads

# For each kind: the axes of `out` whose positions are computed apart, each with the axes of the reads that follow it.
_PRODUCT = {0: {"a": 0, "b": 0, "b_zero": 0}, 1: {"a": 1}, 2: {"b": 2, "b_zero": 1}}
_ROWS = {0: {"x": 0, "key": 0}}
_ATTENTION = ("q", "k", "v", "bias")
HEADS = 2  # of an attention's result. Its ranges count the heads of the keys, so that groups stay together.
FREE_AXES: dict[str, dict[int, dict[str, int]]] = {
    "matmul": _PRODUCT,
    "packed_matmul": _PRODUCT,
    "conv": {0: {"x": 0}, 1: {"x": 1}, 2: {"x": 2}, 3: {"w": 3}},
    "attention": {0: dict.fromkeys(_ATTENTION, 0), HEADS: dict.fromkeys(_ATTENTION, 1), 1: {"q": 2, "bias": 2}},
    **dict.fromkeys(("reduce", "softmax", "norm", "moments", "scan", "sort"), _ROWS),
}


def free_axes(kernel: Kernel) -> list[int]:
    """The axes of `out` along which the kernel can be cut."""
    if kernel.kind != "map" and kernel.kind not in FREE_AXES:
        return []
    axes = range(len(kernel.writes["out"].shape)) if kernel.kind == "map" else FREE_AXES[kernel.kind]
    is_grouped = kernel.kind == "conv" and kernel.attrs["groups"] != 1
    return [axis for axis in axes if extent_of(kernel, axis) != 1 and not (is_grouped and axis == 3)]


def extent_of(kernel: Kernel, axis: int) -> Term:
    """The positions among which ranges of a free axis lie."""
    is_heads = kernel.kind == "attention" and axis == HEADS
    return kernel.reads["k"].shape[1] if is_heads else kernel.writes["out"].shape[axis]


def restrict(kernel: Kernel, axis: int, first: Term, count: Term) -> Kernel:
    """The kernel that computes `count` positions along an axis of `out`, from `first` on."""
    write, attrs = kernel.writes["out"], dict(kernel.attrs)
    read_first, read_count = first, count
    if kernel.kind == "conv" and axis in (1, 2):  # it reads the rows that its windows cover, and pads only at the edge
        pads, side = list(cast("tuple[Term, Term]", attrs["pads"])), axis - 1
        stride, gap = integers(kernel, "strides")[side], integers(kernel, "dilations")[side]
        start = first * stride - pads[side]
        end = start + (count - 1) * stride + (kernel.reads["w"].shape[side] - 1) * gap + 1
        read_first = expr.maximum(start, 0)
        read_count = expr.maximum(expr.minimum(end, kernel.reads["x"].shape[axis]) - read_first, 0)
        pads[side] = expr.maximum(-start, 0)
        attrs["pads"] = tuple(pads)
    if "causal_offset" in attrs and axis == 1:
        attrs["causal_offset"] = cast("Term", attrs["causal_offset"]) + first
    following = FREE_AXES.get(kernel.kind, {}).get(axis, {})
    ranges = dict.fromkeys(following, (read_first, read_count))
    if kernel.kind == "attention" and axis == HEADS:
        group = write.shape[axis] // extent_of(kernel, axis)
        ranges["q"] = ranges["bias"] = first, count = first * group, count * group
    reads = {
        hook: narrowed(read, following[hook], *ranges[hook]) if hook in following else read
        for hook, read in kernel.reads.items()
    }
    offset, value = (narrowed(Lambda(write.axes, term), axis, first, count) for term in (write.offset, write.value))
    return replace(
        kernel, reads=reads, writes={"out": Write(offset.axes, write.buffer, offset.body, value.body)}, attrs=attrs
    )


def narrowed(function: Lambda, position: int, first: Term, count: Term) -> Lambda:
    old = function.axes[position]
    new = expr.axis(old.name, count)
    axes = tuple(new if axis is old else axis for axis in function.axes)
    return Lambda(axes, substitute(function.body, {old: first + coordinates([new])[0]}))


def offsets_in(kernel: Kernel, buffer: str, hooks: Sequence[str] | None = None) -> list[Term]:
    """Where the kernel, or some of its hooks, loads from a buffer or stores to it."""
    reads = [read.body for hook, read in kernel.reads.items() if hooks is None or hook in hooks]
    writes = [write for hook, write in kernel.writes.items() if hooks is None or hook in hooks]
    terms = [*reads, *(write.value for write in writes)]
    loads = [load for term in terms for load in loads_in(term) if load.name == buffer]
    stored = [write.offset for write in writes if write.buffer == buffer]
    return list(dict.fromkeys([*(expr.plain(load.args[0]) for load in loads), *stored]))


def with_offsets(kernel: Kernel, moved: Mapping[str, Callable[[Term], Term]]) -> Kernel:
    """The kernel on other layouts of some buffers."""

    def load(old: Expr) -> Term:
        return expr.load(old.name, old.dtype, [moved[old.name](expr.plain(old.args[0]))]) if old.name in moved else old

    def write(old: Write) -> Write:
        offset = moved[old.buffer](old.offset) if old.buffer in moved else old.offset
        return replace(old, offset=offset, value=replace_loads(old.value, load))

    reads = {hook: Lambda(read.axes, replace_loads(read.body, load)) for hook, read in kernel.reads.items()}
    return replace(kernel, reads=reads, writes={hook: write(old) for hook, old in kernel.writes.items()})


def only_where(kernel: Kernel, condition: Term) -> Kernel:
    """A map that leaves its other elements as they are. Checks in `condition` fail only as part of the value."""
    write = kernel.writes["out"]
    condition = rewrite(condition, rule=lambda node: expr.plain(node.args[0]) if node.op == "checked" else node)
    held = expr.load(write.buffer, expr.dtype_of(write.value), [write.offset])
    return replace(kernel, writes={"out": replace(write, value=expr.select(condition, write.value, held))})


def as_map(kernel: Kernel, write: Write) -> Kernel:
    """A map over the buffers of `kernel`, with the one axis that its families take."""
    position = expr.axis("i", expr.product(write.shape))
    index = dict(zip(write.axes, unflatten(position, write.shape), strict=True))
    flat = Write((position,), write.buffer, substitute(write.offset, index), substitute(write.value, index))
    return pruned(replace(kernel, kind="map", reads={}, writes={"out": flat}, attrs={}))


def as_box(kernel: Kernel, size: Callable[[Term], int], longest: int) -> Kernel:
    """A map with an axis for each digit of its position. If the last is over `longest`, it is in whole vectors."""
    write = kernel.writes["out"]
    (position,), units = write.axes, [cast("Term", 1)]
    found = dict.fromkeys(_place_values(position, write.offset, write.value))
    for unit in sorted(found, key=size):
        if unit not in (units[-1], position.extent) and _divides(units[-1], unit) and _divides(unit, position.extent):
            units.append(unit)
    units.append(position.extent)
    if size(units[1]) > longest and _divides(4, units[1]):
        units.insert(1, 4)
    shape = [_quotient(outer, inner) for inner, outer in itertools.pairwise(units)][::-1]
    axes = tuple(expr.axis(f"d{number}", extent) for number, extent in enumerate(shape))
    index = {position: flatten(coordinates(axes), shape)}
    box = Write(axes, write.buffer, substitute(write.offset, index), substitute(write.value, index))
    return replace(kernel, writes={"out": box})


def _place_values(position: Expr, *terms: Term) -> Iterator[Term]:
    for node in nodes(*terms):
        if node.op in ("floordiv", "floormod") and node.args[1].on_host:
            number, divisor = node.args[0], expr.plain(node.args[1])
            if number is position:
                yield divisor
            elif number.op == "floordiv" and number.args[0] is position and number.args[1].on_host:
                yield number.args[1] * divisor


def _divides(divisor: Term, number: Term) -> bool:
    return divisor != 0 and not polynomial.divide(polynomial.terms(number), polynomial.terms(divisor))[1]


def _quotient(number: Term, divisor: Term) -> Term:
    return polynomial.build(polynomial.divide(polynomial.terms(number), polynomial.terms(divisor))[0])


def with_buffer(kernel: Kernel, name: str, dtype: str) -> Kernel:
    return replace(kernel, buffers={**kernel.buffers, name: word_storage(dtype)})


def pruned(kernel: Kernel) -> Kernel:
    """Without the buffers that it no longer uses."""
    used = {write.buffer for write in kernel.writes.values()}.union(
        *(read.loads for read in kernel.reads.values()), *(expr.wrap(w.value).loads for w in kernel.writes.values())
    )
    buffers = {name: storage for name, storage in kernel.buffers.items() if name in used}
    return replace(kernel, buffers=buffers, parameters=tuple(name for name in kernel.parameters if name in used))


def store_read(kernel: Kernel, hook: str, buffer: str, outermost: Sequence[int] = ()) -> tuple[Kernel, Kernel]:
    """A map that stores what a read hook gives, with some of its axes outermost, and the kernel that reads that."""
    read = kernel.reads[hook]
    order = tuple(read.axes[at] for at in dict.fromkeys([*outermost, *range(len(read.axes))]))
    offset = flatten(coordinates(order), [axis.extent for axis in order])
    kernel = with_buffer(kernel, buffer, read.dtype)
    stored = Lambda(read.axes, expr.load(buffer, read.dtype, [offset]))
    reader = pruned(replace(kernel, reads={**kernel.reads, hook: stored}))
    return as_map(kernel, Write(order, buffer, offset, read.body)), reader


def store_result(kernel: Kernel, buffer: str) -> tuple[Kernel, Kernel]:
    """The kernel that only stores its result, in its own order, and the map that does the rest of its store hook."""
    write = kernel.writes["out"]
    result, offset = expr.result(result_type(write)), flatten(coordinates(write.axes), write.shape)
    kernel = with_buffer(kernel, buffer, result.dtype)
    value = substitute(write.value, {result: expr.load(buffer, result.dtype, [offset])})
    bare = pruned(replace(kernel, writes={"out": Write(write.axes, buffer, offset, result)}))
    return bare, as_map(kernel, replace(write, value=value))
