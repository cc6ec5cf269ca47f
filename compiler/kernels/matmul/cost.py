"""An estimate of a product's time on a large GPU, for many tilings at once.

Its form follows the hardware: a workgroup's time is a chain of waits, and a processor's time is the work of all its
workgroups in its busiest unit. The constants are fitted to measurements by `benchmarks/fit_product_cost.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .product import Problem
from .tiling import Tiling

Floats: TypeAlias = NDArray[np.float64]

PROCESSORS = 132
CYCLES_PER_MICROSECOND = 1980
DISPATCH_MICROSECONDS = 2.6
_WARP = 32
_REGISTERS = 65536  # in a processor


class Constants(NamedTuple):
    """In cycles, unless named otherwise."""

    multiply: float = 1.21
    staged_fetch: float = 18.9
    direct_fetch: float = 4.4
    gather: float = 17.7
    unpack: float = 28.2
    guard: float = 3.0
    step: float = 39.4
    shared_read: float = 0.0717
    shared_write: float = 15.7
    direct_read: float = 0.189
    cache_line: float = 0.572
    cache_bytes_per_cycle: float = 96.1
    memory_bytes_per_cycle: float = 2940.0
    staged_wait: float = 50.9
    direct_wait: float = 490.0
    wait_per_load: float = 21.7
    barrier: float = 94.5
    lone_warp: float = 1.02
    start: float = 191.0
    store: float = 13.3
    exchange: float = 3.28
    join_microseconds: float = 1.55
    join_bytes_per_cycle: float = 1450.0
    spare_registers: float = 13.3
    spill: float = 4.64
    code_fetch: float = 4.32
    overlap: float = 1.97  # the order of the norm that joins the limits


FITTED = Constants()


def table(tilings: Sequence[Tiling]) -> Floats:
    """A row for each of `Tiling`'s fields, then its workgroup memory and round size, with a column for each tiling."""
    return np.array([(*each, each.workgroup_bytes, max(each.round_sums, 1)) for each in tilings], np.float64).T


def microseconds(problem: Problem, tilings: Floats, c: Constants = FITTED) -> Floats:
    threads_m, threads_n, slices, rows, columns, depth, splits, buffers, prefetch, memory, round_sums = tilings
    batches, m, n, k = problem[:4]
    staged = buffers > 0
    threads, tile_m, tile_n, tile_k = (
        threads_m * threads_n * slices,
        threads_m * rows,
        threads_n * columns,
        slices * depth,
    )
    warps, sums = np.ceil(threads / _WARP), rows * columns / 4
    workgroups = batches * np.ceil(m / tile_m) * np.ceil(n / tile_n) * splits
    steps = np.ceil(np.ceil(k / tile_k) / splits)

    # One thread's step, in vectors and instructions.
    a_fetches = np.where(staged, np.ceil(tile_m * tile_k / 4 / threads), rows * depth / 4)
    b_fetches = np.where(staged, np.ceil(tile_n * tile_k / 4 / threads), columns * depth / 4)
    fetches, loads = a_fetches + b_fetches, a_fetches * problem.a_loads + b_fetches * problem.b_loads
    operands = (rows + columns) * depth / 4
    instructions = (
        c.multiply * rows * columns * depth
        + np.where(staged, c.staged_fetch * loads + operands, c.direct_fetch * loads)
        + c.gather * a_fetches * problem.a_loads * (problem.a_reuse > 1)
        + c.unpack * b_fetches * (problem.b_bits < 32)
        + c.guard * fetches * (k % tile_k > 0)
        + c.step
    )
    held = np.where(staged, 4 * fetches * prefetch + 4 * rows + 2 * columns, np.minimum(4 * fetches, 96))
    registers = 4 * sums + held + c.spare_registers
    instructions *= 1 + c.spill * np.maximum(registers / 255 - 1, 0)

    # One warp's step in the unit that serves both workgroup memory and the first cache.
    a_lines = np.maximum(_WARP / (threads_n * np.minimum(slices, 8)), 1)
    b_lines = np.minimum(slices, np.maximum(_WARP / np.minimum(threads_n, 8), 1))
    if problem.b_along_k:
        b_lines = np.minimum(threads_n, _WARP)
    lines = a_fetches * problem.a_loads * a_lines + b_fetches * problem.b_loads * b_lines
    staged_reads = c.shared_read * operands + c.shared_write * fetches + c.direct_read * (loads - fetches)
    reads = np.where(staged, staged_reads, c.direct_read * loads + c.cache_line * lines)
    a_bytes = np.minimum(tile_m, m) * np.maximum(tile_k * 4, 32)
    b_bytes = np.maximum(tile_n * problem.b_bits / 8, 32) * tile_k

    stores = np.ceil(sums / slices)
    exchanges = (slices > 1) * (sums + sums / round_sums * np.maximum(round_sums, np.minimum(slices, 24)))
    ending = c.store * stores + c.exchange * exchanges
    barriers = np.where(staged, 3 - buffers, 0) * c.barrier + 1e-3 * prefetch
    wait = np.where(staged, c.staged_wait, c.direct_wait) + c.wait_per_load * loads
    busy = c.lone_warp * instructions + barriers
    step = np.where(staged, _norm(c, busy, wait / np.maximum(prefetch, 1)), busy + wait)
    chain = c.start + staged * wait + steps * step + c.lone_warp * ending + (slices > 1) * sums / round_sums * c.barrier

    each = np.ceil(workgroups / PROCESSORS)
    resident = np.minimum(_REGISTERS // (np.minimum(registers, 255) * warps * _WARP), np.minimum(64 // warps, 32))
    resident = np.clip(np.minimum(resident, 100_000 // np.maximum(memory, 1)), 1, None)
    waves = np.ceil(each / resident)
    traffic = batches * (4 * m * k / problem.a_reuse + k * n * problem.b_bits / 8 + 4 * m * n)
    cycles = _norm(
        c,
        chain * (waves + np.maximum(each / resident, 1)) / 2,
        np.ceil(each * warps / 4) * (steps * instructions + ending),
        each * warps * (steps * reads + 4 * exchanges + 4 * stores),
        each * (steps * (a_bytes + b_bytes) + 4 * np.minimum(tile_m, m) * tile_n) / c.cache_bytes_per_cycle,
        np.full_like(each, traffic / c.memory_bytes_per_cycle),
    )
    cycles += c.code_fetch * (instructions * np.where(staged, prefetch, 1) + ending)
    joining = c.join_microseconds + splits * batches * m * n * 4 / c.join_bytes_per_cycle / CYCLES_PER_MICROSECOND
    total: Floats = DISPATCH_MICROSECONDS + cycles / CYCLES_PER_MICROSECOND + (splits > 1) * joining
    return total


def _norm(c: Constants, *limits: Floats) -> Floats:
    """A little more than the greatest, since limits that are close to each other overlap only in part."""
    joined: Floats = np.sum([limit**c.overlap for limit in limits], axis=0) ** (1 / c.overlap)
    return joined
