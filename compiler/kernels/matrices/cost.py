"""An estimate of a product's time on matrix units, for many blockings at once."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from ...gpu_classes import WARP, Gpu, MatrixUnit
from ..matmul.product import Problem
from ..matmul.tiling import VECTOR_BYTES
from .blocking import KNOBS, Blocking

_SHORTLIST = 24


class Constants(NamedTuple):
    """In instructions or cycles, unless named otherwise. `benchmarks/costs/half_sweep.py` fits the discrete class."""

    multiply: float = 1.05  # against the units' peak
    packed_fetch: float = 11.6
    converted_fetch: float = 45.0
    dequantized_fetch: float = 90.0
    scalar_load: float = 2.46
    gather: float = 3.21
    piece: float = 78.2  # for each further buffer of a concatenation
    step: float = 26.9
    matrix_load: float = 3.66
    shared_read: float = 1.32  # for 128 bytes
    shared_write: float = 0.764
    cache_bytes_per_cycle: float = 126.0
    window_reads: float = 3.85  # a convolution's reads of the cache, against a product's
    wait: float = 505.0
    barrier: float = 125.0
    lone_warp: float = 4.93
    start: float = 2540.0
    store: float = 48.0
    round: float = 163.0
    dispatch: float = 0.836  # in dispatches
    join: float = 0.768
    workgroup_memory: float = 0.788  # against what other shaders get
    spare_registers: float = 12.7
    overlap: float = 1.78  # the order of the norm that joins the limits


class TileConstants(NamedTuple):
    """For weights that are unpacked a tile of levels at a time.

    They are round numbers that suit a sweep of the discrete class, not a fit. `partial_passes` is higher than times
    alone ask for, so that splits which gain nothing take no memory.
    `benchmarks/costs/fit_decoding_cost.py` judges them.
    """

    fetch: float = 200.0  # of a tile
    wait: float = 400.0  # a step's, beyond its work
    registers: float = 20.0
    lone_warp: float = 3.0
    partial_passes: float = 2.5  # over the sums of splits, which are written and then read


FITTED, FITTED_TILES = Constants(), TileConstants()


def microseconds(
    p: Problem, t: Blocking, unit: MatrixUnit, gpu: Gpu, c: Constants = FITTED, tiles: TileConstants = FITTED_TILES
) -> Any:
    """A workgroup's time is a chain of waits, and a processor's is the work of its busiest unit."""
    parts, element_bytes = t.parts_m * t.parts_n, unit.bits // 8
    threads = parts * unit.width
    workgroups = p.batches * np.ceil(p.m / t.tile_m) * np.ceil(p.n / t.tile_n) * t.splits
    steps = np.ceil(np.ceil(p.k / t.tile_k) / t.splits)
    a_fetches, b_fetches = (np.ceil(each * t.tile_k / unit.lanes / threads) for each in (t.tile_m, t.tile_n))

    def fetch(bits: int, loads: int) -> float:
        vector = c.dequantized_fetch if bits < 16 else c.packed_fetch if bits == unit.bits else c.converted_fetch
        return vector + c.scalar_load * (loads - 1) * unit.lanes / 4

    def held(bits: int) -> int:
        return 4 if bits == unit.bits else unit.lanes

    if p.b_in_tiles:  # one thread unpacks a tile's four vectors, even while others have none
        b_fetches, b_fetch, b_registers = np.ceil(b_fetches / 4), tiles.fetch, tiles.registers
        lone_warp, unpacking_wait, passes = tiles.lone_warp, tiles.wait, tiles.partial_passes
    else:
        b_fetch, b_registers = fetch(p.b_bits, p.b_loads), held(p.b_bits) + 2
        lone_warp, unpacking_wait, passes = c.lone_warp, 0.0, 1.0
    matrix_loads, matrix_registers = (t.own_m + t.own_n) * t.depth, t.side**2 / unit.width
    registers = (t.own_m * t.own_n + (t.own_n + 2) * unit.bits / 32) * matrix_registers + c.spare_registers
    registers = registers + a_fetches * (held(p.a_bits) + 2) + b_fetches * b_registers
    instructions = (
        a_fetches * (fetch(p.a_bits, p.a_loads) + c.gather * (p.a_reuse > 1) + c.piece * (p.a_buffers - 1)) + c.step
    )
    instructions = instructions + b_fetches * b_fetch + c.matrix_load * matrix_loads
    instructions = instructions * np.maximum(registers / gpu.thread_registers, 1) ** 8
    multiplying = c.multiply * t.tile_m * t.tile_n * t.tile_k / gpu.matrix_multipliers
    staged = (t.tile_m + t.tile_n) * t.tile_k * element_bytes
    sharing = (c.shared_read * parts * matrix_loads * t.side**2 * element_bytes + c.shared_write * staged) / 128
    fetched = t.tile_k * (t.tile_m * p.a_bits * (c.window_reads if p.a_reuse > 1 else 1) + t.tile_n * p.b_bits) / 8
    ending = c.store * t.tile_m * t.tile_n / 4 / threads

    def norm(*limits: Any) -> Any:
        return sum(each**c.overlap for each in limits) ** (1 / c.overlap)

    by_memory = c.workgroup_memory * gpu.workgroup_bytes / (VECTOR_BYTES * t.vectors(unit, p.a_along_k, p.b_along_k))
    by_registers = gpu.registers / (np.minimum(registers, gpu.thread_registers) * threads)
    resident = np.clip(np.minimum(by_memory, by_registers // 1), 1, 16)
    queued = np.ceil(workgroups / gpu.processors)
    load = (queued + np.maximum(workgroups / gpu.processors, 1)) / 2
    busy = (
        lone_warp * instructions + unpacking_wait + multiplying * np.maximum(4 / parts, 1) + (3 - t.buffers) * c.barrier
    )
    alone = c.start + steps * norm(busy, c.wait) + c.lone_warp * ending + c.round * t.own_m
    memory_bytes = p.batches * (p.m * p.k * p.a_bits / p.a_reuse + p.k * p.n * p.b_bits + p.m * p.n * 16) / 8
    cycles = norm(
        alone * (np.ceil(queued / resident) + np.maximum(queued / resident, 1)) / 2,
        load * steps * multiplying,
        load * steps * sharing,
        load * (steps * instructions + ending) * np.maximum(threads, WARP) / gpu.multipliers,
        load * steps * fetched / c.cache_bytes_per_cycle,
        gpu.moving_us(memory_bytes) * gpu.megahertz,
    )
    joining = c.join * gpu.dispatch_us + gpu.moving_us(passes * t.splits * p.batches * p.m * p.n * 4)
    return c.dispatch * gpu.dispatch_us + cycles / gpu.megahertz + np.where(t.splits > 1, joining, 0)


@functools.cache
def _space() -> np.ndarray:
    return np.array(list(itertools.product(*KNOBS.values()))).T


@functools.lru_cache(maxsize=4096)
def shortlist(problem: Problem, unit: MatrixUnit, gpu: Gpu, count: int = _SHORTLIST) -> dict[Blocking, float]:
    """The most promising blockings, best first, each with its estimated microseconds."""
    t = Blocking(unit.side, *_space())
    threads, steps = t.parts_m * t.parts_n * unit.width, np.ceil(problem.k / t.tile_k)
    usable = (threads <= 256) & (threads * 4 >= t.tile_n) & (np.ceil(steps / t.splits) * (t.splits - 1) < steps)
    usable &= VECTOR_BYTES * t.vectors(unit, problem.a_along_k, problem.b_along_k) <= unit.workgroup_bytes
    columns = _space()[:, usable]
    times = microseconds(problem, Blocking(unit.side, *columns), unit, gpu).round(6)  # ties fall alike everywhere
    best = np.argsort(times, kind="stable")[:count]
    return {Blocking(unit.side, *columns[:, i].tolist()): float(times[i]) for i in best}
