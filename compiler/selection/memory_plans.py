"""A program's kernels under each memory plan: with no memory to spare, with a default load's, and with any amount."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from webgpu_compile.runtime.bundle import DEFAULT_EXTRA_BYTES

from ..kernels.family import ExtraMemory
from .by_size import SizeClass
from .tasks import Task

ByKernel: TypeAlias = Mapping[int, list[SizeClass]]
Choose: TypeAlias = Callable[..., list[SizeClass]]  # from a kernel's number, and changes to the target

_SCRATCH_SHARES = (0.2, 0.5, 0.875)  # the ways to divide the balanced plan's memory that are compared


def under_each_plan(tasks: Sequence[Task], choose: Choose) -> tuple[ByKernel, ByKernel, ByKernel]:
    """Lean, balanced and hungry."""
    hungry = {index: choose(index) for index in range(len(tasks))}
    takers = [index for index, classes in hungry.items() if any(map(any, _memories(classes)))]

    def within(**limits: Any) -> dict[int, list[SizeClass]]:
        return {index: choose(index, **limits) for index in takers}

    def microseconds(index: int, classes: list[SizeClass]) -> float:
        work, best = classes[0].work, classes[0].candidates[0]
        return tasks[index].launches * best.family.cost(work, best.knobs)

    def derived_bytes(index: int, classes: list[SizeClass]) -> int:
        return tasks[index].launches * sum({each.derived for each in _memories(classes)})

    def extra_bytes(chosen: ByKernel) -> int:
        """All launches share one set of scratch buffers, and each has derived weights of its own."""
        scratch = [each.scratch for classes in chosen.values() for each in _memories(classes[:1])]
        shared = sum(map(max, itertools.zip_longest(*scratch, fillvalue=0)))
        return shared + sum(derived_bytes(*entry) for entry in chosen.items())

    def balanced(scratch_bytes: float) -> ByKernel:
        """Derived weights go to the kernels that gain most from each byte."""
        chosen, deriving = (
            within(scratch_bytes=scratch_bytes, derived_weights=False),
            within(scratch_bytes=scratch_bytes),
        )
        gains = {index: microseconds(index, chosen[index]) - microseconds(index, deriving[index]) for index in takers}
        for index in sorted(takers, key=lambda index: -gains[index] / max(derived_bytes(index, deriving[index]), 1)):
            if gains[index] > 0 and extra_bytes(richer := chosen | {index: deriving[index]}) <= DEFAULT_EXTRA_BYTES:
                chosen = richer
        return chosen

    def total(chosen: ByKernel) -> float:
        fits = extra_bytes(chosen) <= DEFAULT_EXTRA_BYTES
        return sum(microseconds(*entry) for entry in chosen.items()) if fits else math.inf

    lean = within(scratch_bytes=0, derived_weights=False)
    if extra_bytes(hungry) <= DEFAULT_EXTRA_BYTES:
        return hungry | lean, hungry, hungry
    best = min(lean, *(balanced(share * DEFAULT_EXTRA_BYTES) for share in _SCRATCH_SHARES), key=total)
    return hungry | lean, {**hungry, **best}, hungry


def _memories(classes: list[SizeClass]) -> list[ExtraMemory]:
    return [each.family.extra_memory(size.work, each.knobs) for size in classes for each in size.candidates]
