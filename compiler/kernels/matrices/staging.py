"""What the matrix families share: the knobs that name a kind of unit, and operands in workgroup memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...gpu_classes import MatrixUnit
from ...ir import expr
from ...ir.expr import Term
from ...ir.program import Kernel
from ..codegen.halves import holds_halves
from ..family import Knobs
from ..matmul.tiling import VECTOR_BYTES

UNIT_KNOBS: Mapping[str, Sequence[int]] = {"side": (8, 16), "bits": (16, 32), "width": (8, 32, 64)}


def unit_of(knobs: Knobs) -> MatrixUnit:
    return MatrixUnit(*(knobs[name] for name in UNIT_KNOBS))


def declines(kernel: Kernel) -> str | None:
    return None if kernel.half_products else "it does not compute in float16"


def refusals(unit: MatrixUnit, threads: int, vectors: int) -> Iterator[str]:
    if threads > 256:
        yield f"it needs {threads} threads in a workgroup"
    if vectors * VECTOR_BYTES > unit.workgroup_bytes:
        yield f"it needs {vectors * VECTOR_BYTES} B of workgroup memory"


@dataclass(frozen=True)
class Tile:
    """A part of an operand in workgroup memory: `lines` lines, each of `across` vectors along the axis `along`."""

    hook: str
    along: str
    extent: Term  # of that axis, in the whole operand
    lanes: int  # elements in a vector
    lines: int
    across: int
    start: int  # in vectors, as are all places in workgroup memory
    is_halves: bool

    @staticmethod
    def of(kernel: Kernel, hook: str, along: str, unit: MatrixUnit, lines: int, length: int, start: int) -> Tile:
        extent = next(axis.extent for axis in kernel.reads[hook].axes if axis.name == along)
        is_halves = unit.bits == 16 and holds_halves(kernel, hook, along, unit.lanes)
        return Tile(hook, along, extent, unit.lanes, lines, length // unit.lanes, start, is_halves)

    @property
    def pitch(self) -> int:
        """One more than a line, so that the lines of a matrix lie in different banks."""
        return self.across + 1

    @property
    def end(self) -> int:
        return self.start + self.lines * self.pitch

    @property
    def vectors(self) -> Term:
        """Along the whole operand."""
        return expr.ceil_div(self.extent, self.lanes)

    @property
    def fetched(self) -> str:
        """The type in which a vector waits in registers."""
        return "vec4<u32>" if self.is_halves else "mat2x4<f32>" if self.lanes == 8 else "vec4<f32>"


def must_watch(kernel: Kernel, tile: Tile) -> bool:
    """Whether an operand is rounded to float16, and may not fit. Sums are float32, and so do."""
    loads = kernel.reads[tile.hook].loads
    is_weight = bool(loads) and loads <= set(kernel.parameters)
    return kernel.may_exceed_halves and tile.lanes == 8 and not tile.is_halves and not is_weight
