"""Running totals along rows.

The kind `scan` reads x(row, k) and writes out(row, k): the first k + 1 elements, joined by `combiner` (`sum`, `prod`
or `logsumexp`). A row of more than one block takes three dispatches: the blocks' totals, a scan of those, the blocks.
"""

from __future__ import annotations

import functools
import math

from ...ir import expr
from ...ir.bounds import interval
from ...ir.expr import Term
from ..codegen.shader import render
from ..codegen.spelling import TYPES, literal
from ..family import Family, Knobs, Plan, Workload
from ..registry import registered

THREADS = 256
PER_THREAD = 8
_IDENTITIES = {"sum": 0, "prod": 1, "logsumexp": -math.inf}


def power_of_two_for(count: Term, most: int) -> int:
    """The least power of two that `count` never exceeds, or else `most`."""
    return 1 << (max(int(min(interval(count)[1], most)), 1) - 1).bit_length()


@registered
class Scan(Family):
    name = "scan"
    kinds = ("scan",)

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        x, combiner = work.kernel.reads["x"], str(work.kernel.attrs["combiner"])
        rows, length = x.shape
        team = power_of_two_for(expr.ceil_div(length, PER_THREAD), THREADS)
        blocks = expr.ceil_div(length, team * PER_THREAD)
        is_short = interval(blocks)[1] <= 1
        dispatch = functools.partial(
            render,
            "special/scan.wgsl",
            work.kernel,
            threads=THREADS,
            team=team,
            rows=rows,
            element=TYPES[x.dtype],
            combiner=combiner,
            identity=literal(expr.const(_IDENTITIES[combiner], x.dtype)),
            is_short=is_short,
        )
        workgroups = expr.ceil_div(rows * blocks, THREADS // team)
        over_rows = functools.partial(dispatch, length=length, blocks=blocks, per_thread=PER_THREAD)
        if is_short:
            return Plan((over_rows(workgroups, part="results"),))
        is_long = expr.clamp(blocks - 1, 0, 1)
        dispatches = (
            over_rows(workgroups * is_long, part="totals"),
            dispatch(rows * is_long, part="carries", length=blocks, blocks=1, per_thread=expr.ceil_div(blocks, team)),
            over_rows(workgroups, part="results"),
        )
        return Plan(dispatches, scratch={"totals": rows * blocks})
