"""Many rows times a matrix of 4 bits in float16, as for a prompt."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ...gpu_classes import DISCRETE, Gpu
from ..codegen.halves import holds_halves
from ..codegen.shader import render
from ..family import Knobs, Plan, Workload
from ..matmul import cost
from ..matmul.families import InHalves
from ..matmul.plans import joined, split_refusals, tile_values
from ..matmul.product import Problem, problem_of, product_of
from ..matmul.tiling import Tiling
from ..registry import registered
from .levels import by_tiles

_FEWEST_ROWS = 32
_SHORTLIST = 96
_UNROLLED = 32  # of k
_LARGEST_TILE = 64 * 64  # with more sums, a processor holds one workgroup, and idles at its barriers
# From the tiled product's, since no operand has to be spread.
_REASONED = cost.FITTED._replace(multiply=1.7 * cost.FITTED.multiply, unpack=cost.FITTED.unpack / 2)
# These were adjusted to a sweep of the discrete class, and the rest are the tiled product's. They are not the output of
# `benchmarks/costs/fit_decoding_cost.py`, which moves them all.
CONSTANTS = cost.FITTED._replace(
    multiply=3.09, unpack=11.5, shared_read=2.46, shared_write=8.77, spare_registers=34.3, barrier=123, staged_wait=813,
    lone_warp=0.6, start=1810, join=0.907, overlap=2.1, cache_bytes_per_cycle=6.79, uneven_wait=220,
)  # fmt: skip
_BESIDE_TILED = 0.8  # in that sweep, the estimate of its rival `tiled_f16` was about this share of the work's time


def _tiling(knobs: Knobs) -> Tiling:
    return Tiling(slices=1, buffers=1, **knobs)


def _workgroup_bytes(t: Tiling) -> int:
    return 2 * (t.tile_m + t.tile_n) * t.tile_k


def microseconds(problem: Problem, tilings: Sequence[Tiling], gpu: Gpu, c: cost.Constants) -> cost.Floats:
    """With a pair taken as one element, the kernel is the tiled product in float32 at half the depth."""
    table = cost.Table.of([t._replace(thread_k=t.thread_k // 2) for t in tilings])
    own: dict[str, Any] = {  # the last two for each tiling
        "multiply": c.multiply * gpu.half_price,
        "spare_registers": c.spare_registers + table.thread_m * table.thread_n,
        "code_fetch": c.code_fetch * _UNROLLED / 2 / table.thread_k,
    }
    constants = c._replace(**own)
    return cost.microseconds(problem._replace(k=problem.k // 2, b_bits=8, b_loads=1), table, gpu, constants)


def _estimates(problem: Problem, tilings: Sequence[Tiling], gpu: Gpu) -> cost.Floats:
    if gpu is not DISCRETE:
        return microseconds(problem, tilings, gpu, _REASONED)
    dispatches: cost.Floats = gpu.dispatch_us * np.array([1.0 + (t.splits > 1) for t in tilings])
    return dispatches + _BESIDE_TILED * (microseconds(problem, tilings, gpu, CONSTANTS) - dispatches)


@functools.lru_cache(maxsize=1024)
def _shortlist(problem: Problem, gpu: Gpu, workgroup_bytes: int) -> dict[Tiling, float]:
    def is_usable(t: Tiling) -> bool:
        steps = -(-problem.k // t.tile_k)
        every_split_works = -(-steps // t.splits) * (t.splits - 1) < steps
        fits = t.thread_m * t.thread_n <= gpu.most_sums and _workgroup_bytes(t) <= workgroup_bytes
        return every_split_works and fits and t.tile_m * t.tile_n <= _LARGEST_TILE

    space = (dict(zip(Paired.knobs, values, strict=True)) for values in itertools.product(*Paired.knobs.values()))
    tilings = list(filter(is_usable, map(_tiling, space)))
    times = _estimates(problem, tilings, gpu).round(6)  # so that ties fall the same way on every machine
    return {tilings[i]: float(times[i]) for i in np.argsort(times, kind="stable")[:_SHORTLIST]}


@registered
class Paired(InHalves):
    """The weights are unpacked once for all of a workgroup's rows, and wait for that in registers, still packed."""

    name = "quantized_paired"
    kinds = ("matmul",)
    version = 2
    watches_operand = True
    knobs: ClassVar[Mapping[str, Sequence[int]]] = {
        "threads_m": (8, 16),
        "threads_n": (8, 16),
        "thread_m": (2, 4),
        "thread_n": (4, 8),
        "thread_k": (32, 64),
        "splits": (1, 2, 3, 4, 6, 8),
    }

    def declines(self, work: Workload) -> str | None:
        if by_tiles(product_of(work.kernel).kernel) is None:
            return "its right operand is not a weight of 4 bits, in whole tiles"
        return super().declines(work)

    def settings(self, work: Workload) -> Iterator[Knobs]:
        problem = problem_of(work)
        if problem.m >= _FEWEST_ROWS and work.gpu.barrier_price == 1:
            for t in _shortlist(problem, work.gpu, work.target.workgroup_bytes):
                yield {name: getattr(t, name) for name in self.knobs}

    def refusals(self, work: Workload, knobs: Knobs) -> Iterator[str]:
        t, target = _tiling(knobs), work.target
        if t.threads > target.threads:
            yield f"it needs {t.threads} threads in a workgroup; the target has {target.threads}"
        if _workgroup_bytes(t) > target.workgroup_bytes:
            yield f"it needs {_workgroup_bytes(t)} B of workgroup memory; the target has {target.workgroup_bytes} B"
        yield from split_refusals(work, t.splits)

    def cost(self, work: Workload, knobs: Knobs) -> float:
        problem, t = problem_of(work), _tiling(knobs)
        known = _shortlist(problem, work.gpu, work.target.workgroup_bytes).get(t)
        return known or float(_estimates(problem, [t], work.gpu)[0])

    def stride(self, work: Workload, knobs: Knobs) -> int:
        return _UNROLLED // 2 * knobs["splits"]

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        product = product_of(work.kernel)
        found = by_tiles(product.kernel)
        assert found is not None
        kernel, own = found
        values = tile_values(product, _tiling(knobs), work.target)
        is_halves = holds_halves(kernel, "a", "k", 8)
        own |= {
            "float": "f16",
            "row_run": 1,
            "is_halves": is_halves,
            "fetched": "vec4<u32>" if is_halves else "mat2x4<f32>",
            "watches": kernel.may_exceed_halves and not is_halves,
        }
        return joined(render("quantized/paired.wgsl", kernel, values["workgroups"], **values, **own), values)
