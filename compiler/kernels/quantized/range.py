"""The kind `quantization_range`: reads `x(i)`, and writes DynamicQuantizeLinear's scale and zero point to `out`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from ...ir import expr
from ..codegen.shader import render
from ..family import Family, Knobs, Plan, Workload
from ..registry import registered

_THREADS = 256  # a power of four, for the template's tree


@registered
class QuantizationRange(Family):
    name = "quantization_range"
    kinds = ("quantization_range",)
    knobs: ClassVar[Mapping[str, Sequence[int]]] = {"most_parts": (1, 64, 1024)}  # one part takes one dispatch

    def settings(self, work: Workload) -> Iterator[Knobs]:
        # A single workgroup would take far too long if the size turned out large.
        is_small = (work.kernel.reads["x"].shape[0] <= 2**18) is True
        return (knobs for knobs in super().settings(work) if is_small or knobs["most_parts"] > 1)

    def cost(self, work: Workload, knobs: Knobs) -> float:
        (elements,) = work.shape("x")
        turns = max(elements / (4 * _THREADS * knobs["most_parts"]), 1)
        dispatches = 1 if knobs["most_parts"] == 1 else 5 / 3  # the second is tiny
        return dispatches * work.gpu.dispatch_us + work.gpu.waiting_us(396 * turns)

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        vectors = expr.ceil_div(work.kernel.reads["x"].shape[0], 4)
        parts = expr.minimum(expr.ceil_div(vectors, _THREADS), knobs["most_parts"])
        dispatch = functools.partial(render, "quantized/range.wgsl", work.kernel, threads=_THREADS)
        if knobs["most_parts"] == 1:
            return Plan((dispatch(1, vectors=vectors, reads_input=True, finishes=True),))
        in_parts = dispatch((parts, 1, 1), vectors=vectors, reads_input=True, finishes=False)
        joined = dispatch(1, parts=parts, reads_input=False, finishes=True)
        return Plan((in_parts, joined), scratch={"partial": 2 * knobs["most_parts"]})
