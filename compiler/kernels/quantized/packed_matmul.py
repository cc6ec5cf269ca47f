"""The kind `packed_matmul`: an exact product of signed bytes, with `dot4I8Packed`.

Reads `a(batch, m, k)` and `b(batch, k, n)`, words of four bytes each, and optionally `b_zero(batch, n)`, which is taken
from every byte of `b`. Writes `out(batch, m, n)` as int32.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from ...ir import expr
from ...ir.program import Kernel
from ..family import Family, Knobs, Plan, Workload
from ..registry import registered
from ..shader import render


def _operands(kernel: Kernel) -> dict[str, Any]:
    batches, m, k = kernel.reads["a"].shape
    return {"batches": batches, "m": m, "k": k, "n": kernel.reads["b"].shape[2], "has_zero": "b_zero" in kernel.reads}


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
        # A thread waits for each turn's loads; the GPU as a whole retires about 8e6 instructions a microsecond.
        alone = 0.4 * turns + instructions / 500 + 0.03 * knobs["slices"]
        return 3 + alone + tiles * _threads(knobs) * instructions / 8e6

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        sizes = _operands(work.kernel)
        sizes |= {"k4": expr.ceil_div(sizes["k"], 4), "n4": expr.ceil_div(sizes["n"], 4)}
        tiles_m = expr.ceil_div(sizes["m"], knobs["rows"] * knobs["threads_m"])
        tiles_n = expr.ceil_div(sizes["n4"], knobs["vectors"] * knobs["threads_n"])
        sizes |= {"tiles_m": tiles_m, "tiles_n": tiles_n}
        tiles = sizes["batches"] * tiles_m * tiles_n
        return Plan((render("quantized/packed_matmul.wgsl", work.kernel, tiles, **sizes, **knobs),))


@registered
class PlainPackedMatmul(Family):
    name = "plain_packed_matmul"
    kinds = ("packed_matmul",)
    is_plain = True

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        workgroups = expr.ceil_div(expr.product(work.kernel.writes["out"].shape), 64)
        return Plan((render("quantized/plain_packed_matmul.wgsl", work.kernel, workgroups, **_operands(work.kernel)),))
