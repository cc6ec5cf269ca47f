"""Numbering a program's kernels, for whatever adds to them or reorders them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from .codec import fingerprint
from .program import Kernel, Launch, Step, with_bodies


class KernelTable:
    """Identical kernels that are added get one number. The `earlier` ones keep theirs, and are not compared."""

    def __init__(self, earlier: Iterable[Kernel] = ()) -> None:
        self.kernels = list(earlier)
        self._numbers: dict[str, int] = {}

    def add(self, kernel: Kernel) -> int:
        number = self._numbers.setdefault(fingerprint(kernel), len(self.kernels))
        if number == len(self.kernels):
            self.kernels.append(kernel)
        return number


def renumbered(steps: Sequence[Step], numbers: Mapping[int, int] | Sequence[int]) -> tuple[Step, ...]:
    """`numbers` has each kernel's new number by its old one."""

    def renumber(step: Step) -> Step:
        if isinstance(step, Launch):
            return replace(step, kernel=numbers[step.kernel])
        return with_bodies(step, lambda body: renumbered(body, numbers))

    return tuple(map(renumber, steps))
