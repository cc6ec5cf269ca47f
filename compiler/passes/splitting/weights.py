"""A weight larger than a binding is stored in pieces, and a kernel that reads it is launched once for each.

The pieces are fixed here, because they are what `export-params` writes. They differ only by a uniform, so they share
a shader, but for the last if that is shorter.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from webgpu_compile.runtime.errors import ModelError

from ...ir import expr, recipes
from ...ir.evaluate import specialize
from ...ir.expr import Term
from ...ir.indexing import flatten, unflatten
from ...ir.kernel_table import KernelTable
from ...ir.parameter_sizes import parameter_bytes
from ...ir.program import Allocate, Assign, Kernel, Launch, Parameter, Step, buffer_names, with_bodies
from ...ir.rewrite import substitute, symbols
from ..compilation import Compilation
from .cutting import (
    as_box,
    as_map,
    extent_of,
    free_axes,
    offsets_in,
    only_where,
    restrict,
    store_read,
    store_result,
    with_offsets,
)
from .spans import span_of

_FIRST, _COUNT = expr.symbol("<first>"), expr.symbol("<count>", 1)
_ALIGNMENTS = (64, 4, 1)  # of a piece's length: whole tiles, or whole vectors


def cut_large_weights(compilation: Compilation) -> None:
    program, limit = compilation.program, 4 * compilation.target.page_words
    if all(parameter_bytes(each) <= limit for each in program.parameters.values()):
        return
    cutter, function = _Cutter(compilation), program.functions[compilation.name]
    function = replace(function, steps=tuple(cutter.steps(function.steps)))
    used = set(buffer_names(function))
    for weight in (each for name, each in cutter.parameters.items() if name in used and parameter_bytes(each) > limit):
        raise _refusal(weight, limit, ["a weight that is an output, or the first value of a loop"])
    compilation.program = replace(
        program,
        functions={compilation.name: function},
        kernels=tuple(cutter.table.kernels),
        parameters={name: each for name, each in cutter.parameters.items() if name in used},
    )


class _Cutter:
    def __init__(self, compilation: Compilation) -> None:
        self.table = KernelTable()
        self.parameters = dict(compilation.program.parameters)
        self._compilation = compilation
        self._limit = 4 * compilation.target.page_words

    def steps(self, steps: Sequence[Step]) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, Launch):
                yield from self._launches(self._compilation.program.kernels[step.kernel], step)
            else:
                yield with_bodies(step, self.steps)

    def _launches(self, kernel: Kernel, launch: Launch) -> list[Step]:
        """`launch` has the buffers of `kernel`, and perhaps more."""
        weights = {name: self.parameters[launch.buffers[name]] for name in kernel.parameters}
        large = {name: each for name, each in weights.items() if parameter_bytes(each) > self._limit}
        if not large:
            number = self.table.add(kernel)
            return [replace(launch, kernel=number, buffers={name: launch.buffers[name] for name in kernel.buffers})]
        name = next(iter(large))
        if kernel.kind != "map":
            return self._by_range(kernel, large, launch) or self._through_a_map(kernel, name, launch)
        # A table is cut by its rows, as the output layer is that may share it.
        is_table = any(expr.wrap(offset).loads for offset in offsets_in(kernel, name))
        steps = self._by_index(kernel, name, launch) if is_table else []
        steps = steps or self._by_range(as_box(kernel, self._compilation.size, self._limit // 4), large, launch)
        if steps := steps or self._by_index(kernel, name, launch):
            return steps
        raise _refusal(large[name], self._limit, launch.sources)

    def _by_range(self, kernel: Kernel, large: Mapping[str, Parameter], launch: Launch) -> list[Step]:
        return next(filter(None, (self._along(kernel, axis, large, launch) for axis in free_axes(kernel))), [])

    def _along(self, kernel: Kernel, axis: int, large: Mapping[str, Parameter], launch: Launch) -> list[Step]:
        """Each range of the axis reads one slice of each weight. Empty if it does not."""
        extent = extent_of(kernel, axis)
        if not isinstance(extent, int):
            return []
        ranged = restrict(kernel, axis, _FIRST, _COUNT)
        slicings = {name: _Slicing.narrowest(each, offsets_in(ranged, name), extent) for name, each in large.items()}
        for step in _lengths(extent, max(map(parameter_bytes, large.values())) / self._limit):
            ranges = [(first, min(step, extent - first)) for first in range(0, extent, step)]
            if all(parameter_bytes(each.piece(*at)) <= self._limit for each in slicings.values() for at in ranges):
                break
        else:
            return []
        steps: list[Step] = []
        number = expr.symbol("<piece>", 0, len(ranges) - 1)
        for first, count in ranges:
            pieces = {name: each.piece(first, count) for name, each in slicings.items()}
            moves = {
                name: functools.partial(each.offset, piece=pieces[name], start=each.start(number * step, count))
                for name, each in slicings.items()
            }
            part = with_offsets(restrict(kernel, axis, number * step, count), moves)
            part = as_map(part, part.writes["out"]) if part.kind == "map" else part
            steps += [Assign((number,), (first // step,)), *self._launches(part, self._on(pieces, launch))]
        return steps

    def _by_index(self, kernel: Kernel, name: str, launch: Launch) -> list[Step]:
        """Where the data decide, as in an embedding, each piece's launch writes the elements that come from it."""
        weight = self.parameters[launch.buffers[name]]
        shape, (position,) = weight.recipe.shape, kernel.writes["out"].axes
        indices = [unflatten(offset, shape) for offset in offsets_in(kernel, name)]
        for axis in sorted(range(len(shape)), key=lambda axis: -shape[axis]):
            at, *others = dict.fromkeys(index[axis] for index in indices)
            slicing = _Slicing(weight, axis, _FIRST, _FIRST + _COUNT - 1)
            lengths = _lengths(shape[axis], parameter_bytes(weight) / self._limit)
            step = next((each for each in lengths if parameter_bytes(slicing.piece(0, each)) <= self._limit), None)
            if step is None or others or not expr.wrap(at).axes <= {position}:
                continue
            steps: list[Step] = []
            number = expr.symbol(f"<piece of {name}>", 0, (shape[axis] - 1) // step)
            for first in range(0, shape[axis], step):
                piece = slicing.piece(first, step)
                part = only_where(kernel, expr.eq(expr.clamp(at, 0, shape[axis] - 1) // step, number))
                part = with_offsets(part, {name: functools.partial(slicing.offset, piece=piece, start=number * step)})
                steps += [Assign((number,), (first // step,)), *self._launches(part, self._on({name: piece}, launch))]
            return steps
        return []

    def _through_a_map(self, kernel: Kernel, name: str, launch: Launch) -> list[Step]:
        """The hook that reads the weight becomes a map."""
        hook = next((hook for hook, read in kernel.reads.items() if name in read.loads), None)
        if hook is None and len(kernel.writes) > 1:
            raise _refusal(self.parameters[launch.buffers[name]], self._limit, launch.sources)
        local, buffer = f"held{len(launch.buffers)}", f"<{next(self._compilation.numbers)}>"
        first, second = store_result(kernel, local) if hook is None else store_read(kernel, hook, local)
        launch = replace(launch, buffers={**launch.buffers, local: buffer})
        allocation = Allocate(buffer, expr.product(first.writes["out"].shape))
        return [allocation, *self._launches(first, launch), *self._launches(second, launch)]

    def _on(self, pieces: Mapping[str, Parameter], launch: Launch) -> Launch:
        names = {local: f"w_{piece.recipe.digest[:16]}" for local, piece in pieces.items()}
        self.parameters |= {names[local]: piece for local, piece in pieces.items()}
        return replace(launch, buffers=launch.buffers | names)


def _refusal(weight: Parameter, limit: int, sources: Sequence[str]) -> ModelError:
    cause = f"it needs all {parameter_bytes(weight):,} bytes of a weight at once, and {limit:,} would fit"
    remedy = "use --precision f16 or --quantize, or a --target with a larger maxStorageBufferBindingSize"
    return ModelError(cause, where=" and ".join(sources[:3]), remedy=remedy)


def _lengths(extent: int, bindings: float) -> Iterator[int]:
    """Lengths of pieces to try, from the fewest pieces to several times as many."""
    for count in range(math.ceil(bindings), 4 * math.ceil(bindings) + 1):
        length = math.ceil(extent / count)
        unit = next(unit for unit in _ALIGNMENTS if length >= 4 * unit or unit == 1)
        yield length + -length % unit


class _Slicing:
    """The positions from `low` to `high` along one axis of a weight, which depend on a range of a kernel's axis."""

    def __init__(self, weight: Parameter, axis: int, low: Term, high: Term) -> None:
        self._weight, self._axis, self._low, self._high = weight, axis, low, high

    @staticmethod
    def narrowest(weight: Parameter, offsets: Sequence[Term], extent: int) -> _Slicing:
        shape = weight.recipe.shape
        slicings = [_Slicing(weight, 0, 0, shape[0] - 1)]
        for axis in range(len(shape)):
            low, high = span_of(unflatten(offset, shape)[axis] for offset in offsets)
            if low is None or high is None or not set(symbols(low, high)) <= {_FIRST, _COUNT}:
                continue
            # A guarded load may seem to start outside the weight.
            is_inside = low is _FIRST and extent == shape[axis]
            slicings.append(_Slicing(weight, axis, low if is_inside else expr.clamp(low, 0, shape[axis] - 1), high))
        return min(slicings, key=lambda each: each.piece(extent // 2, 1).recipe.size)

    def start(self, first: Term, count: int) -> Term:
        return substitute(self._low, {_FIRST: first, _COUNT: count})

    def piece(self, first: int, count: int) -> Parameter:
        low, high = (specialize(each, {_FIRST.name: first, _COUNT.name: count}) for each in (self._low, self._high))
        assert isinstance(low, int)
        assert isinstance(high, int)
        return replace(
            self._weight, recipe=recipes.take_slice(self._weight.recipe, self._axis, low, max(high, low) + 1)
        )

    def offset(self, whole: Term, piece: Parameter, start: Term) -> Term:
        index = list(unflatten(whole, self._weight.recipe.shape))
        index[self._axis] -= start
        return flatten(index, piece.recipe.shape)
