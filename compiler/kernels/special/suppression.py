"""Greedy suppression of overlapping boxes.

The kind `suppression` reads box(row, k, corner), best first, as (low, low, high, high); candidates(row), the number of
boxes to consider; and threshold(), the overlap that is allowed. It writes out(row, slot): each box k that no kept box
before it overlaps, until the slots are full, and then -1. It has no epilogue. Its fault is a driver that cut it short.
"""

from __future__ import annotations

from ...ir import expr
from ..codegen.shader import render
from ..family import Family, Knobs, Plan, Workload
from ..registry import registered

THREADS = 256
UNROLLED = 16  # lavapipe ends a thread's loops after 65,535 turns in all, so each turn does several comparisons


@registered
class Suppression(Family):
    name = "suppression"
    kinds = ("suppression",)

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        rows, slots = work.kernel.writes["out"].shape
        values = {"threads": THREADS, "unrolled": UNROLLED, "rows": rows, "slots": slots}
        dispatch = render("special/suppression.wgsl", work.kernel, rows * expr.minimum(slots, 1), **values)
        return Plan((dispatch,), scratch={"kept_boxes": 4 * rows * slots})
