"""The exact product of signed bytes, with `dot4I8Packed`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from ...ir import expr
from ..codegen.shader import render
from ..family import Family, Knobs, Plan, Workload
from ..registry import registered


def _threads(knobs: Knobs) -> int:
    return knobs["threads_m"] * knobs["threads_n"] * knobs["slices"]


@registered
class PackedMatmul(Family):
    name = "packed_matmul"
    kinds = ("packed_matmul",)
    knobs: ClassVar[Mapping[str, Sequence[int]]] = {
        "rows": (1, 2, 4, 8),  # a thread
        "vectors": (1, 2),  # of four columns, a thread
        "threads_m": (1, 4, 16),
        "threads_n": (8, 16),
        "slices": (1, 2, 4, 8, 16),  # of K, within the workgroup
    }

    def settings(self, work: Workload) -> Iterator[Knobs]:
        return (knobs for knobs in super().settings(work) if 64 <= _threads(knobs) <= 256)

    def refusals(self, work: Workload, knobs: Knobs) -> Iterator[str]:
        threads, target = _threads(knobs), work.target
        needed = 16 * knobs["rows"] * knobs["vectors"] * threads if knobs["slices"] > 1 else 0
        if threads > target.threads:
            yield f"it needs {threads} threads a workgroup; the target allows {target.threads}"
        if needed > target.workgroup_bytes:
            yield f"its sums need {needed} B of workgroup memory; the target has {target.workgroup_bytes} B"

    def cost(self, work: Workload, knobs: Knobs) -> float:
        (batches, m, k), n = work.shape("a"), work.shape("b")[2]
        rows, vectors = knobs["rows"], knobs["vectors"]
        tiles = batches * math.ceil(m / (rows * knobs["threads_m"])) * math.ceil(n / (4 * vectors * knobs["threads_n"]))
        turns = math.ceil(k / 4 / knobs["slices"])
        instructions = turns * (16 * rows * vectors + 6 * (rows + 4 * vectors)) + rows * vectors * 40
        # A thread waits for each turn's loads. About half of the multipliers are kept busy, and fewer where a thread's
        # sums take so many registers that few threads fit.
        gpu = work.gpu
        alone = gpu.waiting_us(396 * turns + 1.98 * instructions + 29.7 * knobs["slices"])
        crowding = {8: 1.2, 16: 1.6}.get(rows * vectors, 1) * gpu.spilling(
            4 * (rows * vectors + rows + 4 * vectors) + 16
        )
        return gpu.dispatch_us + alone + crowding * gpu.working_us(2.091 * tiles * _threads(knobs) * instructions)

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        reads = work.kernel.reads
        (batches, m, k), n4 = reads["a"].shape, expr.ceil_div(reads["b"].shape[2], 4)
        tiles_m = expr.ceil_div(m, knobs["rows"] * knobs["threads_m"])
        tiles_n = expr.ceil_div(n4, knobs["vectors"] * knobs["threads_n"])
        sizes = {"batches": batches, "m": m, "k": k, "k4": expr.ceil_div(k, 4), "n4": n4}
        values = {**sizes, **knobs, "tiles_m": tiles_m, "tiles_n": tiles_n, "has_zero": "b_zero" in reads}
        return Plan((render("quantized/packed_matmul.wgsl", work.kernel, batches * tiles_m * tiles_n, **values),))
