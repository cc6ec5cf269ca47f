"""An estimate of a product's time, for many tilings at once.

Its form follows the hardware: a workgroup's time is a chain of waits, and a processor's time is the work of all its
workgroups in its busiest unit. The constants are fitted to the discrete class's measurements by
`benchmarks/costs/fit_product_cost.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...gpu_classes import WARP, Gpu
from .product import Problem
from .tiling import Tiling

Floats: TypeAlias = NDArray[np.float64]

_OWN_DISPATCH = 0.8667  # the rest of a dispatch's time is in `start`
_CACHED_WORKGROUP_MEMORY = 3  # its price where it is ordinary memory, which each copy then passes twice more
_MOST_RESIDENT_WORKGROUPS = 32


class Constants(NamedTuple):
    """In instructions or cycles, unless named otherwise."""

    multiply: float = 1.53
    staged_fetch: float = 7.52
    direct_fetch: float = 2.67
    carry: float = 0.0625  # of float16 sums to float32, for each multiplication
    half_check: float = 4.0  # for each vector of sums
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
    cache_bytes_per_cycle: float = 74.3  # for 128 multipliers
    window_miss: float = 0.0529  # the share of a convolution's repeated reads that leave the processor
    memory_speed: float = 1.117  # against the GPU's own, as some is found in the cache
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
    join: float = 0.8267  # in dispatches
    join_speed: float = 2.0155  # as memory_speed
    spare_registers: float = 35.6
    prefetch_registers: float = 3.42
    rounding: float = 0.708  # how fully the busiest processor decides
    spill: float = 0.643
    code_fetch: float = 7.43
    overlap: float = 2.24  # the order of the norm that joins the limits


FITTED = Constants()


class Table(NamedTuple):
    """Many tilings: an array for each of `Tiling`'s fields, and for two of its properties."""

    threads_m: Floats
    threads_n: Floats
    slices: Floats
    thread_m: Floats
    thread_n: Floats
    thread_k: Floats
    splits: Floats
    buffers: Floats
    prefetch: Floats
    workgroup_bytes: Floats
    round_sums: Floats

    @staticmethod
    def of(tilings: Sequence[Tiling]) -> Table:
        return Table(*np.array([(*each, each.workgroup_bytes, each.round_sums) for each in tilings], np.float64).T)

    @property
    def unrolled(self) -> Floats:
        """The multiplications in a loop's body."""
        return self.thread_m * self.thread_n * self.thread_k


def microseconds(problem: Problem, tilings: Table, gpu: Gpu, constants: Constants = FITTED) -> Floats:
    return _Estimate(problem, tilings, gpu, constants).microseconds()


class _Estimate:
    def __init__(self, problem: Problem, t: Table, gpu: Gpu, c: Constants) -> None:
        self.problem, self.t, self.gpu, self.c = problem, t, gpu, c
        self.b_bits = 32 if problem.b_bits == 16 else problem.b_bits  # a tiling measures the same with float16 weights
        self.is_staged = t.buffers > 0
        self.threads = t.threads_m * t.threads_n * t.slices
        self.warps = np.ceil(self.threads / WARP)
        self.tile_m, self.tile_n = t.threads_m * t.thread_m, t.threads_n * t.thread_n
        self.tile_k = t.slices * t.thread_k
        self.steps = np.ceil(np.ceil(problem.k / self.tile_k) / t.splits)
        # One thread's step, in vectors.
        self.a_vectors, self.b_vectors = t.thread_m * t.thread_k / 4, t.thread_n * t.thread_k / 4
        self.a_fetches = np.where(self.is_staged, np.ceil(self.a_vectors / t.threads_n), self.a_vectors)
        self.b_fetches = np.where(self.is_staged, np.ceil(self.b_vectors / t.threads_m), self.b_vectors)
        self.fetches = self.a_fetches + self.b_fetches
        self.loads = self.a_fetches * problem.a_loads + self.b_fetches * problem.b_loads
        # One thread's end.
        self.sums = t.thread_m * t.thread_n / 4
        self.stores = np.ceil(self.sums / t.slices)
        self.rounds = np.where(t.slices > 1, np.ceil(self.sums / t.round_sums), 0)
        added = self.rounds * np.maximum(t.round_sums, np.minimum(t.slices, 20))
        self.exchanges = np.where(t.slices > 1, self.sums + added, 0)
        self.ending = c.store * self.stores + c.exchange * self.exchanges
        if problem.in_halves:
            self.ending += c.half_check * self.sums
        self.registers = self._registers()
        self.instructions = self._instructions()

    def microseconds(self) -> Floats:
        p, t, gpu, c = self.problem, self.t, self.gpu, self.c
        workgroups = p.batches * np.ceil(p.m / self.tile_m) * np.ceil(p.n / self.tile_n) * t.splits
        queued, resident = np.ceil(workgroups / gpu.processors), self._resident()  # on the busiest processor
        waves = (np.ceil(queued / resident) + np.maximum(queued / resident, 1)) / 2
        load = c.rounding * queued + (1 - c.rounding) * np.maximum(workgroups / gpu.processors, 1)
        turns = np.ceil(queued * self.warps * WARP / gpu.multipliers) * load / queued
        memory_bytes = p.batches * (4 * p.m * p.k / p.a_reuse + p.k * p.n * self.b_bits / 8 + 4 * p.m * p.n)
        cycles = _norm(
            c,
            self._alone() * waves,
            turns * (self.steps * self.instructions + self.ending + c.launch),
            load * self.warps * (self.steps * self._reading() + 4 * self.exchanges + 4 * self.stores),
            load * self._cache_bytes() / (c.cache_bytes_per_cycle * gpu.multipliers / 128),
            gpu.moving_us(memory_bytes) / c.memory_speed * gpu.megahertz,
        )
        cycles += c.code_fetch * (self.instructions + self.ending)
        partial_bytes = t.splits * p.batches * p.m * p.n * 4
        joining = c.join * gpu.dispatch_us + partial_bytes / gpu.bytes_per_us / c.join_speed
        total: Floats = _OWN_DISPATCH * gpu.dispatch_us + cycles / gpu.megahertz + np.where(t.splits > 1, joining, 0)
        if not gpu.has_workgroup_memory:
            total *= np.where(
                self.is_staged, _CACHED_WORKGROUP_MEMORY, 1 + _CACHED_WORKGROUP_MEMORY * (t.slices - 1) / p.k
            )
        return total

    def _registers(self) -> Floats:
        t, c = self.t, self.c
        staged = 4 * self.fetches + 4 * t.thread_m + 2 * t.thread_n
        direct = np.where(t.prefetch, c.prefetch_registers * self.fetches, 4 * np.minimum(self.fetches, self.sums + 4))
        registers: Floats = 4 * self.sums + np.where(self.is_staged, staged, direct) + c.spare_registers
        return registers + 2 * (self.sums - t.thread_m - t.thread_n / 2) * self.problem.in_halves

    def _instructions(self) -> Floats:
        """Of one thread's step."""
        p, t, c = self.problem, self.t, self.c
        staged = c.staged_fetch * self.fetches + c.operand * (self.a_vectors + self.b_vectors)
        staged += c.staged_step + c.second_buffer * (t.buffers - 1)
        direct = (c.direct_fetch + np.where(p.k % self.tile_k, c.guard, 0)) * self.fetches + c.direct_step
        multiply = c.multiply * (self.gpu.half_price + c.carry if p.in_halves else 1)
        total = multiply * t.unrolled + np.where(self.is_staged, staged, direct)
        total += c.scalar_load * (self.loads - self.fetches)
        if p.a_reuse > 1:
            total += c.gather * self.a_fetches * p.a_loads * p.a_buffers  # a window is placed in each that is joined
        if self.b_bits < 32:
            total += c.unpack * self.b_fetches
        spilling: Floats = total * (1 + c.spill * np.maximum(self.registers / self.gpu.thread_registers - 1, 0))
        return spilling

    def _reading(self) -> Floats:
        """Cycles of one warp's step in the unit that serves both workgroup memory and the first cache."""
        p, t, c = self.problem, self.t, self.c
        a_lines = np.maximum(WARP / (t.threads_n * np.minimum(t.slices, 8)), 1)
        b_lines = np.minimum(t.slices, np.maximum(WARP / np.minimum(t.threads_n, 8), 1))
        if p.b_along_k:
            b_lines = np.minimum(t.threads_n, WARP)
        direct = c.cache_line * (self.a_fetches * p.a_loads * a_lines + self.b_fetches * p.b_loads * b_lines)
        direct += c.narrow_line * self.b_fetches * np.minimum(t.slices, WARP / t.threads_n)
        staged = c.shared_read * (self.a_vectors + self.b_vectors) + (c.shared_write - c.direct_read) * self.fetches
        staged *= 0.5 if p.in_halves else 1
        cycles: Floats = c.direct_read * self.loads + np.where(self.is_staged, staged, direct)
        return cycles

    def _cache_bytes(self) -> Floats:
        """What one workgroup moves through the cache that all processors share."""
        rows = np.minimum(self.tile_m, self.problem.m)
        a_bytes = rows * np.maximum(self.tile_k * 4, 64) * (self.c.window_miss if self.problem.a_reuse > 1 else 1)
        b_bytes = np.maximum(self.tile_n * self.b_bits / 8, 32) * self.tile_k
        moved: Floats = self.steps * (a_bytes + b_bytes) + 4 * rows * self.tile_n
        return moved

    def _alone(self) -> Floats:
        """Cycles of one workgroup that has a processor to itself, from start to end."""
        t, c = self.t, self.c
        busy = c.lone_warp * self.instructions
        is_uneven = (self.a_vectors % t.threads_n > 0) | (self.b_vectors % t.threads_m > 0)
        uneven = np.where(is_uneven, c.uneven_gather_wait if self.problem.a_reuse > 1 else c.uneven_wait, 0)
        staged = _norm(c, busy + uneven + (3 - t.buffers) * c.barrier, c.staged_wait)
        each_load = np.where(t.prefetch, c.wait_per_prefetch, c.wait_per_load + c.serial_wait / self.sums)
        direct = busy + c.direct_wait + each_load * self.loads + np.where(self.threads < 256, c.small_group_wait, 0)
        loop = np.where(self.is_staged, c.staged_wait + self.steps * staged, self.steps * direct)
        return c.start + loop + c.lone_warp * self.ending + self.rounds * c.barrier

    def _resident(self) -> Floats:
        """The workgroups that a processor holds at once."""
        gpu = self.gpu
        by_registers = gpu.registers / (np.minimum(self.registers, gpu.thread_registers) * self.warps * WARP)
        by_memory = gpu.workgroup_bytes / np.maximum(self.t.workgroup_bytes, 1)
        by_warps = np.minimum(gpu.resident_threads / WARP / self.warps, _MOST_RESIDENT_WORKGROUPS)
        resident: Floats = np.maximum(np.minimum(np.minimum(by_registers, by_memory), by_warps) // 1, 1)
        return resident


def _norm(c: Constants, first: Floats, *others: Floats | float) -> Floats:
    """A little more than the greatest, since limits that are close to each other overlap only in part."""
    joined: Floats = sum((limit**c.overlap for limit in others), first**c.overlap) ** (1 / c.overlap)
    return joined
