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
    """In instructions or cycles, unless named otherwise."""

    multiply: float = 1.53
    staged_fetch: float = 7.52
    direct_fetch: float = 2.67
    operand: float = 0.088
    scalar_load: float = 1.58
    gather: float = 24.8
    unpack: float = 29.6
    guard: float = 1.07
    staged_step: float = 2.87
    direct_step: float = 84.2
    second_buffer: float = 65.5
    shared_read: float = 0.495
    shared_write: float = 19.0
    direct_read: float = 0.212
    cache_line: float = 0.113
    cache_bytes_per_cycle: float = 74.3
    window_miss: float = 0.0529  # the share of a convolution's repeated reads that leave the processor
    memory_bytes_per_cycle: float = 1890.0
    staged_wait: float = 550.0
    direct_wait: float = 385.0
    wait_per_load: float = 17.8
    wait_per_prefetch: float = 28.5
    serial_wait: float = 10.7
    small_group_wait: float = 425.0
    uneven_wait: float = 214.0
    uneven_gather_wait: float = 644.0
    narrow_line: float = 0.421
    barrier: float = 93.7
    lone_warp: float = 0.591
    start: float = 1520.0
    store: float = 1.9
    exchange: float = 2.87
    launch: float = 195.0
    join_microseconds: float = 2.48
    join_bytes_per_cycle: float = 3410.0
    spare_registers: float = 35.6
    prefetch_registers: float = 3.42
    rounding: float = 0.708  # how fully the busiest processor decides
    workgroup_kilobytes: float = 57.1
    spill: float = 0.643
    code_fetch: float = 7.43
    overlap: float = 2.24  # the order of the norm that joins the limits


FITTED = Constants()


def table(tilings: Sequence[Tiling]) -> Floats:
    """A row for each of `Tiling`'s fields, then its workgroup memory and round size, with a column for each tiling."""
    return np.array([(*each, each.workgroup_bytes, max(each.round_sums, 1)) for each in tilings], np.float64).T


def microseconds(problem: Problem, tilings: Floats, c: Constants = FITTED) -> Floats:
    threads_m, threads_n, slices, rows, columns, depth, splits, buffers, prefetch, memory, round_sums = tilings
    batches, m, n, k = problem[:4]
    b_bits = 32 if problem.b_bits == 16 else problem.b_bits  # a tiling measures the same with float16 weights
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
    a_fetches = np.where(staged, np.ceil(rows * depth / 4 / threads_n), rows * depth / 4)
    b_fetches = np.where(staged, np.ceil(columns * depth / 4 / threads_m), columns * depth / 4)
    fetches, loads = a_fetches + b_fetches, a_fetches * problem.a_loads + b_fetches * problem.b_loads
    operands = (rows + columns) * depth / 4
    staging = c.staged_fetch * fetches + c.operand * operands + c.staged_step + c.second_buffer * (buffers - 1)
    instructions = (
        c.multiply * rows * columns * depth
        + np.where(staged, staging, c.direct_fetch * fetches + c.direct_step + c.guard * fetches * (k % tile_k > 0))
        + c.scalar_load * (loads - fetches)
        + c.gather * a_fetches * problem.a_loads * (problem.a_reuse > 1)
        + c.unpack * b_fetches * (b_bits < 32)
    )
    unstaged = np.where(prefetch > 0, c.prefetch_registers * fetches, np.minimum(4 * fetches, 4 * sums + 16))
    registers = 4 * sums + np.where(staged, 4 * fetches + 4 * rows + 2 * columns, unstaged) + c.spare_registers
    instructions *= 1 + c.spill * np.maximum(registers / 255 - 1, 0)

    # One warp's step in the unit that serves both workgroup memory and the first cache.
    a_lines = np.maximum(_WARP / (threads_n * np.minimum(slices, 8)), 1)
    b_lines = np.minimum(slices, np.maximum(_WARP / np.minimum(threads_n, 8), 1))
    if problem.b_along_k:
        b_lines = np.minimum(threads_n, _WARP)
    lines = a_fetches * problem.a_loads * a_lines + b_fetches * problem.b_loads * b_lines
    staged_reads = c.shared_read * operands + c.shared_write * fetches + c.direct_read * (loads - fetches)
    reads = np.where(
        staged,
        staged_reads,
        c.direct_read * loads
        + c.cache_line * lines
        + c.narrow_line * b_fetches * np.minimum(slices, _WARP / threads_n),
    )
    a_bytes = np.minimum(tile_m, m) * np.maximum(tile_k * 4, 64) * (c.window_miss if problem.a_reuse > 1 else 1)
    b_bytes = np.maximum(tile_n * b_bits / 8, 32) * tile_k

    # One workgroup alone, from start to end.
    stores = np.ceil(sums / slices)
    exchanges = (slices > 1) * (sums + np.ceil(sums / round_sums) * np.maximum(round_sums, np.minimum(slices, 20)))
    ending = c.store * stores + c.exchange * exchanges
    is_uneven = staged & ((rows * depth / 4 % threads_n > 0) | (columns * depth / 4 % threads_m > 0))
    busy = c.lone_warp * instructions + is_uneven * (c.uneven_gather_wait if problem.a_reuse > 1 else c.uneven_wait)
    direct_wait = (
        c.direct_wait + np.where(prefetch > 0, c.wait_per_prefetch, c.wait_per_load + c.serial_wait / sums) * loads
    )
    direct_wait += c.small_group_wait * (threads < 256)
    step = np.where(staged, _norm(c, busy + (3 - buffers) * c.barrier, c.staged_wait), busy + direct_wait)
    rounds = (slices > 1) * np.ceil(sums / round_sums)
    chain = c.start + staged * c.staged_wait + steps * step + c.lone_warp * ending + rounds * c.barrier

    # The busiest processor.
    each = np.ceil(workgroups / PROCESSORS)
    resident = np.minimum(_REGISTERS / (np.minimum(registers, 255) * warps * _WARP), np.minimum(64 / warps, 32))
    resident = np.maximum(np.minimum(resident, c.workgroup_kilobytes * 1024 / np.maximum(memory, 1)) // 1, 1)
    waves = (np.ceil(each / resident) + np.maximum(each / resident, 1)) / 2
    load = c.rounding * each + (1 - c.rounding) * np.maximum(workgroups / PROCESSORS, 1)
    traffic = batches * (4 * m * k / problem.a_reuse + k * n * b_bits / 8 + 4 * m * n)
    cycles = _norm(
        c,
        chain * waves,
        np.ceil(each * warps / 4) * load / each * (steps * instructions + ending + c.launch),
        load * warps * (steps * reads + 4 * exchanges + 4 * stores),
        load * (steps * (a_bytes + b_bytes) + 4 * np.minimum(tile_m, m) * tile_n) / c.cache_bytes_per_cycle,
        traffic / c.memory_bytes_per_cycle,
    )
    cycles += c.code_fetch * (instructions + ending)
    joining = c.join_microseconds + splits * batches * m * n * 4 / c.join_bytes_per_cycle / CYCLES_PER_MICROSECOND
    total: Floats = DISPATCH_MICROSECONDS + cycles / CYCLES_PER_MICROSECOND + (splits > 1) * joining
    return total


def _norm(c: Constants, first: Floats, *others: Floats | float) -> Floats:
    """A little more than the greatest, since limits that are close to each other overlap only in part."""
    joined: Floats = sum((limit**c.overlap for limit in others), first**c.overlap) ** (1 / c.overlap)
    return joined
