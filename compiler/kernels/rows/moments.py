"""The statistics of GroupNorm and InstanceNorm."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from ...ir import expr
from ...ir.expr import Term
from ...ir.program import Kernel
from ..codegen.hooks import is_contiguous
from ..codegen.shader import render
from ..family import Dispatch, Family, Knobs, Plan, Workload
from ..registry import registered
from .teams import join


def _by_group(kernel: Kernel, items: Term, *, chunked: bool) -> Dispatch:
    batch, positions, channels = kernel.reads["x"].shape
    groups = kernel.writes["out"].shape[1]
    team: dict[str, Any] = {"team": 256, "threads": 256, "across": False, "subgroups": False, "join": join}
    return render(
        "rows/moments.wgsl",
        kernel,
        batch * groups,
        may_share=True,
        **team,
        tasks=batch * groups,
        group_count=groups,
        width=channels // groups,
        positions=positions,
        vectors=expr.ceil_div(channels, 4),
        items=items,
        chunked=chunked,
        channels_last=is_contiguous(kernel, "x", "c"),
        epsilon=kernel.attrs["epsilon"],
    )


def _waves(work: Workload, workgroups: int) -> int:
    """These kernels fill three quarters of a GPU. That and their cycles are fitted to the discrete class."""
    return math.ceil(workgroups * 256 / (0.7576 * work.gpu.threads))


def _group_microseconds(work: Workload, items: int) -> float:
    batch, groups, _ = work.shape("out")
    steps = math.ceil(items * work.shape("x")[2] / max(groups, 1) / 256)
    return work.gpu.dispatch_us + work.gpu.waiting_us(990 + 495 * steps * _waves(work, batch * groups))


@registered
class GroupMoments(Family):
    """One dispatch, but only as many workgroups as groups."""

    name = "group_moments"
    kinds = ("moments",)

    def cost(self, work: Workload, knobs: Knobs) -> float:
        return _group_microseconds(work, work.shape("x")[1])

    def stride(self, work: Workload, knobs: Knobs) -> int:
        return 256 * work.shape("out")[1]

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        return Plan((_by_group(work.kernel, work.kernel.reads["x"].shape[1], chunked=False),))


@registered
class ChunkedMoments(Family):
    name = "chunked_moments"
    kinds = ("moments",)
    # Vectors of channels side by side, and positions a thread.
    knobs: ClassVar[Mapping[str, Sequence[int]]] = {"columns": (1, 8, 16, 32), "depth": (4, 16, 64)}

    def refusals(self, work: Workload, knobs: Knobs) -> Iterator[str]:
        if knobs["columns"] > max(work.shape("x")[2] // 2, 1):
            yield "there are too few channels for so many columns"

    def cost(self, work: Workload, knobs: Knobs) -> float:
        batch, positions, channels = work.shape("x")
        columns, depth = knobs["columns"], knobs["depth"]
        chunks = math.ceil(positions / (depth * 256 // columns))
        gpu, waves = work.gpu, _waves(work, batch * chunks * math.ceil(channels / 4 / columns))
        is_scattered = (columns == 1) == is_contiguous(work.kernel, "x", "c")
        traffic = gpu.moving_us(5.58 * batch * positions * channels) * (3 if is_scattered else 1)
        chain = gpu.waiting_us(297 * depth + 79.2 * 256 / columns)
        return gpu.dispatch_us + max(traffic, waves * chain) + _group_microseconds(work, chunks)

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        kernel, columns = work.kernel, knobs["columns"]
        batch, positions, channels = kernel.reads["x"].shape
        span, vectors = knobs["depth"] * 256 // columns, expr.ceil_div(channels, 4)
        chunks, blocks = expr.ceil_div(positions, span), expr.ceil_div(vectors, columns)
        values = {"batch": batch, "positions": positions, "vectors": vectors, "items": chunks, "blocks": blocks}
        first = render(
            "rows/chunk_moments.wgsl",
            kernel,
            batch * chunks * blocks,
            columns=columns,
            span=span,
            may_share=True,
            **values,
        )
        return Plan((first, _by_group(kernel, chunks, chunked=True)), {"partial": batch * chunks * vectors * 16})
