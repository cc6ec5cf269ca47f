"""A stable sort of rows, of which only the first elements may be wanted.

The kind `sort` reads key(row, k), a uint32, and writes out(row, j): the position of the row's j-th smallest key.
A workgroup sorts a run by counting, and then runs are merged several at a time: each element finds its place by a
binary search of the other runs. Every run keeps only as many elements as are wanted, so a top-k merges very little.
"""

from __future__ import annotations

from ...ir import expr
from ...ir.bounds import interval
from ..codegen.shader import render
from ..family import Family, Knobs, Plan, Workload
from ..registry import registered
from .scan import power_of_two_for

THREADS = 256
WAYS = 8
_LONGEST_ROW = 2**29  # a key and a position for each would fill the largest buffer that a u32 can address


@registered
class Sort(Family):
    name = "sort"
    kinds = ("sort",)

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        kernel = work.kernel
        rows, length = kernel.reads["key"].shape
        wanted = kernel.writes["out"].shape[1]
        run = power_of_two_for(length, THREADS)
        shared = {"threads": THREADS, "rows": rows, "length": length, "wanted": wanted}
        runs, kept = expr.ceil_div(length, run), expr.minimum(wanted, run)
        workgroups = expr.ceil_div(rows * runs, THREADS // run)
        ends = {"is_last": length <= run, "target": "even", "kept": kept}
        dispatches = [render("special/sort_runs.wgsl", kernel, workgroups, run=run, runs=runs, **shared, **ends)]
        # Run r of a row starts at r * kept, so that no later merge needs more room than the first.
        pitch = runs * kept
        while run < min(interval(length)[1], _LONGEST_ROW):
            source, target = ("even", "odd") if len(dispatches) % 2 else ("odd", "even")
            span = expr.minimum(runs * kept, pitch)
            ends = {"is_last": length <= run * WAYS, "target": target, "kept": expr.minimum(wanted, run * WAYS)}
            workgroups = expr.select(length > run, expr.ceil_div(rows * span, THREADS), 0)
            layout = {"source": source, "run": run, "ways": WAYS, "runs": runs, "held": kept, "pitch": pitch}
            dispatches.append(
                render("special/merge_runs.wgsl", kernel, workgroups, span=span, **layout, **shared, **ends)
            )
            run *= WAYS
            runs, kept = expr.ceil_div(length, run), expr.minimum(wanted, run)
        bound = {binding.buffer for dispatch in dispatches for binding in dispatch.bindings}
        return Plan(tuple(dispatches), scratch={name: 2 * rows * pitch for name in ("even", "odd") if name in bound})
