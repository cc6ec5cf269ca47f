"""The general families for matmul and convolution."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from ...ir import expr
from ..family import Family, Knobs, Plan, Workload
from ..registry import registered
from . import search
from .plans import plan_product
from .product import problem_of, product_of
from .tiling import Tiling


class _ProductFamily(Family):
    kinds = ("matmul", "conv")
    is_tiled: ClassVar[bool]

    def declines(self, work: Workload) -> str | None:
        is_float = all(expr.dtype_of(read.body) == "float32" for read in work.kernel.reads.values())
        return None if is_float else "its operands are not floats"

    def settings(self, work: Workload) -> Iterator[Knobs]:
        return map(search.knobs_of, search.shortlist(problem_of(work), work.target, self.is_tiled))

    def refusals(self, work: Workload, knobs: Knobs) -> Iterator[str]:
        yield from Tiling(**knobs).refusals(work.target)
        if knobs["splits"] > 1 and len(expr.wrap(work.kernel.writes["out"].value).loads) + 3 > work.target.bindings:
            yield "its epilogue leaves no binding for partial sums"
        if knobs["thread_m"] % 4 and not product_of(work.kernel).a_along_k:
            yield "the left operand is read four rows at a time, and a thread has no multiple of that"

    def cost(self, work: Workload, knobs: Knobs) -> float:
        return search.estimate(problem_of(work), work.target, Tiling(**knobs))

    def stride(self, work: Workload, knobs: Knobs) -> int:
        return knobs["slices"] * knobs["thread_k"] * knobs["splits"]

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        return plan_product(product_of(work.kernel), Tiling(**knobs), work.target)


@registered
class Tiled(_ProductFamily):
    """Operands pass through workgroup memory."""

    name = "tiled"
    knobs = search.TILED
    is_tiled = True


@registered
class Direct(_ProductFamily):
    """Threads read their own operands: matrix-vector products, narrow results and very small products."""

    name = "direct"
    knobs = search.DIRECT
    is_tiled = False

    def enduring(self, work: Workload) -> Knobs | None:
        tilings = (Tiling(1, 1, slices=128, thread_m=4, thread_n=4, thread_k=4, splits=each) for each in (32, 1))
        return next((knobs for knobs in map(search.knobs_of, tilings) if not any(self.refusals(work, knobs))), None)
