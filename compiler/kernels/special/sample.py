"""Draws a token from each row of logits: greedily, or with a temperature, top-k and top-p."""

from __future__ import annotations

from ...ir import expr
from ..codegen.shader import render
from ..family import Family, Knobs, Plan, Workload
from ..registry import registered


@registered
class Sample(Family):
    """Reads x(row, k) and the scalars temperature, top_k, top_p and seed; writes out(row, 0)."""

    name = "sample"
    kinds = ("sample",)

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        rows, length = work.kernel.reads["x"].shape
        sizes = {"rows": rows, "length": length, "vectors": expr.ceil_div(length, 4)}
        return Plan((render("special/sample.wgsl", work.kernel, rows, step=work.kernel.attrs["step"], **sizes),))
