"""The pass that chooses each buffer's storage.

It follows fusion, since only a stored tensor has one. Hooks count offsets in elements, so they stay as they are.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import ml_dtypes

from ...ir import expr
from ...ir.bounds import interval
from ...ir.indexing import Lambda
from ...ir.kernel_table import KernelTable
from ...ir.program import (
    Allocate,
    Copy,
    Fault,
    Kernel,
    Launch,
    Program,
    ReadBack,
    Step,
    Storage,
    walk,
    with_bodies,
)
from ...ir.recipe_ranges import Range, value_range
from ...ir.storage import FITS_FLOAT16, LARGEST_FLOAT16, within_float16, words_for
from ...kernels.codegen.hooks import is_vectorized
from ...sources.onnx.node_patterns import source_words
from ..compilation import Compilation, NodePrecision
from .demands import OPERANDS, amplifies, holds_extremes, needing_float32
from .ranges import ANY, joined, range_of, result_range, size_of
from .sensitivity import sensitive_buffers

_FEWEST_PACKED = 4096  # elements; a smaller tensor's time is the dispatch, not the bytes
_SMALLEST_NORMAL = 2.0**-10  # below this, most of a tensor would be subnormal
_FLOAT16: Range = (-LARGEST_FLOAT16, LARGEST_FLOAT16)
_BYTES: dict[str, Storage] = {"bool": "uint8", "uint8": "uint8", "int8": "int8"}
# The axes of a store hook along which every family of a kind can write whole vectors.
_VECTOR_AXES = {
    "map": ("i",), "map_pair": ("i",), "matmul": ("n", "m"), "packed_matmul": ("n",), "conv": ("co",),
    "attention": ("channel",), "softmax": ("column",), "norm": ("column",),
}  # fmt: skip
_OVERFLOW = "a value is NaN or beyond 65,504, and so does not fit float16"


def choose_storage(compilation: Compilation) -> None:
    chooser = _Chooser(compilation, compilation.caches_like)
    program = chooser.program()
    if chooser.may_widen:
        general = replace(_Chooser(compilation, {}).program(), parameters={})
        function = replace(program.functions[compilation.name], may_widen=True, general=general)
        program = replace(program, functions={compilation.name: function})
    compilation.program = program


class _Chooser:
    """Goes through the launches in order, and decides on a buffer where it is first allocated or written."""

    def __init__(self, compilation: Compilation, caches_like: Mapping[str, Storage] | None) -> None:
        """With `caches_like`, it is for a general form, which has no float16 but in those."""
        program = compilation.program
        function = program.functions[compilation.name]
        self._table = KernelTable()
        self._compilation, self._old = compilation, program.kernels
        self._precision = compilation.precision if caches_like is None else NodePrecision()
        self._dtypes = {x.name: x.dtype for own in compilation.statements.values() for s in own for x in s.outputs}
        self._dtypes |= {each.buffer: each.dtype for each in (*function.inputs, *compilation.caches)}
        self._states = set(function.state_buffers)
        self._is_asked = compilation.options.compute == "f16"
        # Unless the user has asked, an overflow must not end a run. One with no state can start again in float32.
        self._widens = not self._is_asked and not function.states
        self._may_check = self._is_asked or self._widens
        self._has_checks = False

        steps = list(walk(function.steps))
        launches = [step for step in steps if isinstance(step, Launch)]
        self._writers: dict[str, list[tuple[Launch, str]]] = collections.defaultdict(list)
        for launch in launches:
            for hook, write in self._old[launch.kernel].writes.items():
                self._writers[launch.buffers[write.buffer]].append((launch, hook))
        copied = {name for step in steps if isinstance(step, Copy) for name in (step.source, step.target)}
        given = copied | {each.buffer for each in function.inputs}
        self._unknown = given | {name for name, writers in self._writers.items() if len(writers) > 1}
        # The host program and the runtimes move whole words.
        self._words = given | {each.buffer for each in function.outputs}
        self._words |= {step.buffer for step in steps if isinstance(step, ReadBack)}
        self._words |= {each.buffer for each in compilation.carried}  # or roundings would pile up from step to step
        self._storage = dict(caches_like or {})
        self._ranges: dict[str, Range] = {}
        self._extreme: set[str] = set()  # masks, the results of kept nodes, and what is made of them elementwise
        self._delicate: set[str] = set()
        self._sensitive: set[str] = set()  # these are not multiplied in float16 either
        self._multiplied: set[str] = set()
        if self._precision.halved:
            self._ranges = {name: value_range(each.recipe) for name, each in program.parameters.items()}
            self._extreme = {name for name, bounds in self._ranges.items() if size_of(bounds) >= LARGEST_FLOAT16}
            self._ranges |= {
                name: _levels(each.storage) for name, each in program.parameters.items() if "int" in each.storage
            }
            self._ranges |= {each.buffer: _levels(each.dtype) for each in function.inputs}
            floats = {each.buffer for each in function.inputs if "float" in each.dtype}
            self._sensitive = sensitive_buffers(self._old, launches, self._ranges, floats, is_asked=self._is_asked)
            self._sensitive -= self._states
            self._delicate = needing_float32(self._old, launches, self._ranges) | self._sensitive
            self._multiplied = {
                launch.buffers[name]
                for launch in filter(self._may_multiply_halves, launches)
                for hook in OPERANDS[self._old[launch.kernel].kind]
                for name in self._old[launch.kernel].reads[hook].loads
            }
        self._large = {
            step.buffer for step in steps if isinstance(step, Allocate) and interval(step.words)[1] >= _FEWEST_PACKED
        }

    @property
    def may_widen(self) -> bool:
        return self._has_checks and self._widens

    def program(self) -> Program:
        name, program = self._compilation.name, self._compilation.program
        function = replace(program.functions[name], steps=tuple(self._steps(program.functions[name].steps)))
        return replace(program, functions={name: function}, kernels=tuple(self._table.kernels))

    def _steps(self, steps: Sequence[Step]) -> Iterator[Step]:
        launched = [
            self._launch(step) if isinstance(step, Launch) else with_bodies(step, self._steps) for step in steps
        ]
        for step in launched:
            if isinstance(step, Allocate) and (storage := self._storage_of(step.buffer)):
                yield replace(step, words=words_for(step.words, storage))
            else:
                yield step

    def _storage_of(self, buffer: str, stored: Range = ANY, *, is_extreme: bool = False) -> Storage | None:
        """None for a word an element. `stored` bounds the values that its only writer gives it."""
        if buffer not in self._storage and buffer in self._writers:
            launch, hook = self._writers[buffer][0]
            kernel = self._old[launch.kernel]
            self._storage[buffer] = kernel.buffers[kernel.writes[hook].buffer]
            if buffer in self._large - self._words and all(self._stores_vectors(*x) for x in self._writers[buffer]):
                if (dtype := self._dtypes.get(buffer)) in _BYTES:
                    self._storage[buffer] = _BYTES[str(dtype)]
                elif buffer not in self._delicate and not is_extreme and self._can_be_limited(buffer, stored):
                    self._storage[buffer] = "float16"
        return self._storage.get(buffer)

    def _stores_vectors(self, launch: Launch, hook: str) -> bool:
        """Threads that shared a word would need atomics, which cost more than the bytes save."""
        kernel = self._old[launch.kernel]
        write = kernel.writes[hook]
        if write.buffer in expr.wrap(write.value).loads:  # it copies what no launch may have written yet
            return False
        if kernel.kind == "conv" and kernel.reads["w"].shape[2] != 1:
            groups = kernel.attrs["groups"]
            if isinstance(groups, int) and write.shape[3] // groups % 4 != 0:
                return False
        axes = [axis for axis in write.axes if axis.name in _VECTOR_AXES.get(kernel.kind, ())]
        return any(is_vectorized(kernel, hook, axis.name) for axis in axes)

    def _can_be_limited(self, buffer: str, stored: Range) -> bool:
        """Whether its values are known to fit float16, or can be checked to."""
        writers = [launch for launch, _ in self._writers[buffer]]
        kernel = self._old[writers[0].kernel]
        if kernel.buffers[kernel.writes[self._writers[buffer][0][1]].buffer] != "float32":
            return False
        is_own_type = buffer in self._states and self._dtypes.get(buffer) == "float16"
        if not all(self._precision.may_store_halves(each.sources, is_own_type=is_own_type) for each in writers):
            return False
        if size_of(stored) <= LARGEST_FLOAT16:
            return size_of(stored) >= _SMALLEST_NORMAL
        return (self._may_check or is_own_type) and all(self._has_room(self._old[each.kernel]) for each in writers)

    def _has_room(self, kernel: Kernel) -> bool:
        """For the status word. Winograd's last dispatch binds scratch too."""
        scratch = kernel.kind == "conv" and kernel.reads["w"].shape[:2] == (3, 3)
        return len(kernel.buffers) + scratch < self._compilation.target.bindings

    def _may_multiply_halves(self, launch: Launch) -> bool:
        kernel = self._old[launch.kernel]
        if kernel.kind not in OPERANDS or not self._precision.may_multiply_halves(launch.sources):
            return False
        if kernel.kind == "conv" and kernel.reads["w"].shape[2] == 1:  # depthwise: it waits for memory alone
            return False
        loaded = (launch.buffers[name] for hook in OPERANDS[kernel.kind] for name in kernel.reads[hook].loads)
        if not self._sensitive.isdisjoint(loaded):
            return False
        is_large = interval(expr.product(kernel.writes["out"].shape))[1] >= _FEWEST_PACKED
        return (is_large or self._is_asked) and self._has_room(kernel) and not amplifies(kernel, launch, self._ranges)

    def _launch(self, launch: Launch) -> Launch:
        old = self._old[launch.kernel]
        known = {name: self._ranges.get(buffer, ANY) for name, buffer in launch.buffers.items()}
        extreme = {name for name, buffer in launch.buffers.items() if buffer in self._extreme}
        kernel, fault, result = old, len(launch.faults), ANY
        if self._precision.halved:
            reads = {hook: range_of(read.body, known) for hook, read in old.reads.items()}
            result = result_range(old, reads)
            if self._may_multiply_halves(launch):
                kernel = self._multiplying_halves(old, reads, result, extreme, fault)
        for hook, write in kernel.writes.items():
            buffer, stored = launch.buffers[write.buffer], ANY
            if self._precision.halved and buffer not in self._unknown:
                stored = range_of(write.value, known, result)
                if holds_extremes(write.value, extreme) or not self._precision.kept.isdisjoint(launch.sources):
                    self._extreme.add(buffer)
            storage = self._storage_of(buffer, stored, is_extreme=buffer in self._extreme)
            # An operand is checked where it is stored, once, rather than in the loop of a product.
            is_operand = buffer in self._multiplied - self._extreme - self._unknown - self._states
            if size_of(stored) > LARGEST_FLOAT16 and (
                storage == "float16" or (is_operand and self._can_be_limited(buffer, stored))
            ):
                checked = replace(write, value=within_float16(write.value, fault))
                kernel, stored = replace(kernel, writes=kernel.writes | {hook: checked}), _FLOAT16
            if buffer not in self._unknown or storage == "float16":
                self._ranges[buffer] = stored if storage not in _BYTES else _levels(str(storage))
        faults = launch.faults
        if (kernel.reads, kernel.writes) != (old.reads, old.writes):
            self._has_checks = True
            faults += (self._overflow(launch),)
        buffers = {name: self._storage_of(launch.buffers[name]) or own for name, own in kernel.buffers.items()}
        return replace(launch, kernel=self._table.add(replace(kernel, buffers=buffers)), faults=faults)

    def _multiplying_halves(
        self, kernel: Kernel, reads: Mapping[str, Range], result: Range, extreme: set[str], fault: int
    ) -> Kernel:
        """With `half_products`, and the checks that those need. As it is where they would be wrong."""
        hooks = OPERANDS[kernel.kind]
        unproven = [hook for hook in hooks if size_of(reads[hook]) > LARGEST_FLOAT16]
        if kernel.kind == "attention":
            depth = interval(kernel.reads["q"].shape[3])[1]
            result = joined(result, (0, size_of(reads["q"]) * size_of(reads["k"]) * depth))
        may_overflow = not size_of(result) <= LARGEST_FLOAT16
        # With no checks, a family can still watch a first operand, unless it unpacks that from tiles.
        has_tiles = any(kernel.buffers[name] in ("int4", "uint4") for name in kernel.reads[hooks[0]].loads)
        if (
            (not self._may_check and unproven and (unproven != [hooks[0]] or has_tiles))
            or any(kernel.reads[hook].loads <= set(kernel.parameters) for hook in unproven)
            or not all(_reads_vectors(kernel, hook) for hook in unproven)
            or any(size_of(reads[hook]) < _SMALLEST_NORMAL for hook in hooks)
            or any(holds_extremes(kernel.reads[hook].body, extreme) for hook in hooks)
        ):
            return kernel
        if not self._may_check:
            return replace(kernel, half_products=True, may_exceed_halves=bool(unproven or may_overflow))
        checked = {
            hook: Lambda(kernel.reads[hook].axes, within_float16(kernel.reads[hook].body, fault)) for hook in unproven
        }
        write = kernel.writes["out"]
        if may_overflow:
            # Sums are float32, so a result beyond float16 is right. One that has overflowed is not finite.
            is_finite = expr.apply(FITS_FLOAT16, expr.result("float32") * 2.0**-100)
            write = replace(write, value=expr.checked(write.value, is_finite, fault))
        return replace(kernel, reads=kernel.reads | checked, writes={"out": write}, half_products=True)

    def _overflow(self, launch: Launch) -> Fault:
        sources = [each for each in launch.sources if each in self._precision.products][-1:] or launch.sources[-1:]
        named = list(dict.fromkeys([*sources, *launch.sources[-1:]]))
        name = next(iter(source_words(named[0])), "NODE") if named else "NODE"
        return Fault(
            " and ".join(named), _OVERFLOW, f"import with --keep-f32 '{name}', or with --compute f32", self._widens
        )


def _reads_vectors(kernel: Kernel, hook: str) -> bool:
    """Where it does not, the loads take the time, and a check would make each wait."""
    return any(is_vectorized(kernel, hook, axis.name) for axis in kernel.reads[hook].axes[-1 if hook == "x" else -2 :])


def _levels(dtype: str) -> Range:
    """What a type can hold, if it is a narrow one."""
    if dtype in ("int4", "uint4", "int8", "uint8"):
        return float(ml_dtypes.iinfo(dtype).min), float(ml_dtypes.iinfo(dtype).max)
    return _FLOAT16 if dtype == "float16" else ANY
