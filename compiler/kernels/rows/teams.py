"""Softmax, norms and reductions, where a team of threads shares each row."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from ...ir import expr
from ...ir.program import Kernel
from ...ir.scalars import COMBINING_OPS
from ..codegen.hooks import is_contiguous
from ..codegen.printer import identity
from ..codegen.shader import render
from ..codegen.spelling import TYPES, literal, spell
from ..family import Family, Knobs, Plan, Workload
from ..registry import registered

_MOST_HELD = 8  # vectors that a thread keeps in registers
_OCCUPANCY = 0.555  # the share of its threads that a GPU holds of these kernels
_STEP_CYCLES, _BARRIER_CYCLES, _BYTES_AN_ELEMENT = 158.4, 59.4, 11.17  # fitted to the discrete class


def join(op: str, left: str, right: str) -> str:
    """By WGSL's own `min` and `max`, which may drop a NaN. A softmax meets it again in its sum."""
    return spell(op, "int32", left, right)


def _layout(kernel: Kernel, team: int, *, subgroups: bool = False) -> dict[str, Any]:
    """What `team.wgsl` needs to know."""
    rows, length = kernel.reads["x"].shape
    across = is_contiguous(kernel, "x", "row") and not is_contiguous(kernel, "x", "k")
    return {
        "team": team,
        "threads": team if subgroups else max(team, 256 if across else 128),
        "across": across,
        "subgroups": subgroups,
        "rows": rows,
        "length": length,
        "vectors": expr.ceil_div(length, 4),
        "ragged": length % 4 != 0,
        "join": join,
    }


def _microseconds(work: Workload, team: int, splits: int, passes: int) -> float:
    """A thread's chain of loads and barriers, once for each wave of threads, or else the memory traffic."""
    rows, length = work.shape("x")
    across = _layout(work.kernel, team)["across"]
    run = 256 // team if across else 4 * team  # floats that neighbouring threads read together
    steps = math.ceil(length / (4 * team * splits))
    gpu = work.gpu
    chain = gpu.waiting_us(_STEP_CYCLES * steps * passes + _BARRIER_CYCLES * gpu.barrier_price * math.log2(team))
    waves = math.ceil(rows * team * splits / (_OCCUPANCY * gpu.threads))
    traffic = gpu.moving_us(_BYTES_AN_ELEMENT * rows * length) * max(1, 16 / run)
    return gpu.dispatch_us + max(chain * waves, traffic) + 0.1 * chain


@registered
class Normalize(Family):
    name = "row_normalize"
    kinds = ("softmax", "norm")
    knobs: ClassVar[Mapping[str, Sequence[int]]] = {"team": (1, 4, 16, 32, 64, 128, 256), "subgroups": (0, 1)}

    def refusals(self, work: Workload, knobs: Knobs) -> Iterator[str]:
        if knobs["subgroups"] and knobs["team"] not in (4, 32, 64):
            yield "only a team of a subgroup's usual size gains from subgroups"

    def cost(self, work: Workload, knobs: Knobs) -> float:
        passes = 1 if self._held(work.kernel, knobs["team"]) else 3
        return _microseconds(work, knobs["team"], 1, passes) + 0.01 * knobs["subgroups"]

    def stride(self, work: Workload, knobs: Knobs) -> int:
        return 4 * knobs["team"]

    def enduring(self, work: Workload) -> Knobs:
        return {"team": 256, "subgroups": 0}

    @staticmethod
    def _held(kernel: Kernel, team: int) -> int:
        count = expr.ceil_div(kernel.reads["x"].shape[1], 4 * team)
        return count if isinstance(count, int) and count <= _MOST_HELD else 0

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        kernel, team = work.kernel, knobs["team"]
        layout = _layout(kernel, team, subgroups=bool(knobs["subgroups"]))
        count = expr.ceil_div(layout["rows"], layout["threads"] // team)
        values = {"kind": kernel.kind, "attrs": kernel.attrs, "held": self._held(kernel, team)}
        return Plan((render("rows/normalize.wgsl", kernel, count, **layout, **values),))


@registered
class Reduce(Family):
    name = "row_reduce"
    kinds = ("reduce",)
    knobs: ClassVar[Mapping[str, Sequence[int]]] = {"team": (1, 4, 16, 64, 256), "splits": (1, 16, 128)}

    def refusals(self, work: Workload, knobs: Knobs) -> Iterator[str]:
        if knobs["splits"] > 1 and work.shape("x")[0] > 4096:
            yield "there are rows enough without splitting them"

    def cost(self, work: Workload, knobs: Knobs) -> float:
        return _microseconds(work, knobs["team"], knobs["splits"], 1) + (
            work.gpu.dispatch_us if knobs["splits"] > 1 else 0
        )

    def stride(self, work: Workload, knobs: Knobs) -> int:
        return 4 * knobs["team"] * knobs["splits"]

    def enduring(self, work: Workload) -> Knobs:
        return {"team": 64, "splits": 128}

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        kernel, splits = work.kernel, knobs["splits"]
        rows, dtype, combiner = kernel.reads["x"].shape[0], kernel.reads["x"].dtype, str(kernel.attrs["combiner"])
        common = {"op": COMBINING_OPS[combiner], "type": TYPES[dtype], "identity": literal(identity(combiner, dtype))}
        passes = [(knobs["team"], splits, False), *([(16, 1, True)] if splits > 1 else [])]
        dispatches = []
        for team, parts, finishing in passes:
            layout = _layout(kernel, team)
            layout["join"] = lambda op, left, right: spell(op, dtype, left, right)
            count = expr.ceil_div(rows * parts, layout["threads"] // team)
            values = {"splits": parts, "parts": splits, "finishing": finishing}
            dispatches.append(render("rows/reduce.wgsl", kernel, count, **layout, **common, **values))
        return Plan(tuple(dispatches), {"partial": rows * splits} if splits > 1 else {})
