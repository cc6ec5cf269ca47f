"""Updates to places that the data names.

The kind `scatter` starts out(i) as base(i), and then joins each update(j) into out(place(j)) by `combiner`: `sum`,
`prod`, `max` or `min`. A negative place is skipped. The updates of one place come in any order. It has no epilogue.
"""

from __future__ import annotations

from ...ir import expr
from ...ir.scalars import COMBINING_OPS
from ..codegen.shader import render
from ..codegen.spelling import TYPES, spell
from ..family import Family, Knobs, Plan, Workload
from ..registry import registered

THREADS = 256
_INTEGER_ATOMICS = {"sum": "atomicAdd", "max": "atomicMax", "min": "atomicMin"}


@registered
class Scatter(Family):
    name = "scatter"
    kinds = ("scatter",)

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        kernel, combiner = work.kernel, str(work.kernel.attrs["combiner"])
        (places,), (updates,) = kernel.reads["base"].shape, kernel.reads["update"].shape
        dtype = kernel.reads["update"].dtype
        start = render(
            "special/scatter_base.wgsl", kernel, expr.ceil_div(places, THREADS), threads=THREADS, count=places
        )
        join = render(
            "special/scatter.wgsl",
            kernel,
            expr.ceil_div(updates, THREADS),
            threads=THREADS,
            count=updates,
            places=places,
            element=TYPES[dtype],
            atomic=None if dtype == "float32" else _INTEGER_ATOMICS.get(combiner),
            joined=spell(COMBINING_OPS[combiner], dtype, "held", "update"),
        )
        return Plan((start, join))
