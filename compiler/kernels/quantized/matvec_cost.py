"""An estimate of the time of a few rows times a quantised matrix.

A driver keeps few of a thread's loads on their way, however far its loop is unrolled. So a thread waits for each of
its bands, and only many threads with few bands each reach the speed of memory.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from ...gpu_classes import DISCRETE, WARP, Gpu

_LINE_BYTES = 128


class Problem(NamedTuple):
    batches: int
    m: int
    n: int
    bands: int
    depth: int  # of a band
    matrices: int
    normalizes: bool


class Constants(NamedTuple):
    """In cycles, unless named otherwise. One of many sets that fit a sweep of the discrete class about equally well.

    `benchmarks/costs/fit_decoding_cost.py` judges them by a new sweep, and proposes others.
    """

    dispatch: float = 0.911  # in dispatches
    turn_wait: float = 511.0
    band_wait: float = 783.0
    lone_warp: float = 1.81  # for each instruction
    issue: float = 1.59  # likewise, among many warps
    ending: float = 73.3  # instructions for each vector of sums
    line: float = 1.86  # of the first cache, for each that a load touches
    joining: float = 0.875  # for each slice
    scattering: float = 0.0964  # the power by which runs shorter than a line cost more
    start: float = 137.0
    spare_registers: float = 11.2
    overlap: float = 2.81  # the order of the norm that joins the limits


FITTED = Constants()


def microseconds(p: Problem, knobs: Mapping[str, int], gpu: Gpu, c: Constants = FITTED) -> float:
    threads, across, rows, unroll = (knobs[name] for name in ("threads", "threads_n", "rows", "unroll"))
    tiles, slices = knobs["vectors"] * p.matrices, threads // across
    sums = rows * (tiles + p.normalizes)
    passes = p.batches * math.ceil(p.m / rows)
    workgroups = passes * math.ceil(p.n / (4 * across * knobs["vectors"]))
    turns = math.ceil(p.bands / (slices * unroll))
    row_values = rows * p.depth * (1 + p.normalizes)
    band_instructions = tiles * (p.depth * (8.5 + 4 * rows) + 20) + rows * p.depth * (1.5 + 3 * p.normalizes)
    instructions = turns * unroll * band_instructions + c.ending * sums

    registers = c.spare_registers + 4 * sums + rows * p.depth + 6 * tiles
    resident = max(min(gpu.registers / registers, gpu.resident_threads) / threads, 1)
    queued = math.ceil(workgroups / gpu.processors)
    load = (queued + max(workgroups / gpu.processors, 1)) / 2  # of the busiest processor, which others relieve in part

    waits = turns * (c.turn_wait + unroll * c.band_wait) + c.joining * slices + 60 * (gpu.barrier_price - 1)
    waiting = gpu.waiting_us((c.start + waits + c.lone_warp * instructions) * max(load / resident, 1))
    working = c.issue * gpu.working_us(load * gpu.processors * threads * instructions) * gpu.spilling(registers)
    band_lines = WARP / min(across, 8) * tiles + row_values / 4 * max(WARP / across * 4 * p.depth / _LINE_BYTES, 1)
    reading = c.line * gpu.waiting_us(load * threads / WARP * turns * unroll * band_lines)
    weight_bytes = 4.5 * p.bands * p.n * p.matrices
    scattering = max(_LINE_BYTES / (16 * across * knobs["vectors"]), 1) ** (c.scattering if gpu is DISCRETE else 0.3)
    moving = gpu.moving_us(scattering * weight_bytes * (1 if weight_bytes < gpu.cache_bytes else passes))
    # A class also serves GPUs many times its size, which only a short chain of turns would fill.
    caution = 0 if gpu is DISCRETE else 0.3 * gpu.waiting_us(waits)
    limits = sum(each**c.overlap for each in (waiting, working, reading, moving))
    return float(c.dispatch * gpu.dispatch_us + caution + limits ** (1 / c.overlap))
