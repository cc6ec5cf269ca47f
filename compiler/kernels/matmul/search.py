"""The knobs of the two ways to multiply, and the settings of them that are worth measuring."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from ..family import Knobs
from ..target import DEFAULT, Target
from . import cost
from .product import Problem
from .tiling import Tiling

_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
TILED: Mapping[str, Sequence[int]] = {
    "threads_m": (2, 4, 8, 16, 32),
    "threads_n": (2, 4, 8, 16, 32),
    "slices": (1, 2, 4, 8),
    "thread_m": (2, 3, 4, 5, 6, 7, 8, 16),
    "thread_n": (4, 8),
    "thread_k": (4, 8, 16, 32),
    "splits": _SPLITS,
    "buffers": (1, 2),
    "prefetch": (1, 2),
}
DIRECT: Mapping[str, Sequence[int]] = {
    "threads_m": (1, 2, 4, 8, 16, 32, 64),
    "threads_n": (1, 2, 4, 8, 16, 32),
    "slices": (1, 2, 4, 8, 16, 32, 64, 128),
    "thread_m": (1, 2, 3, 4, 5, 6, 7, 8),
    "thread_n": (4, 8),
    "thread_k": (4, 8, 16, 32),
    "splits": _SPLITS,
}
_FEWEST_THREADS = 64
_MOST_UNROLLED = 2048  # multiplications in a loop's body; longer ones compile slowly and gain nothing
_SHORTLIST = 48


def knobs_of(tiling: Tiling) -> Knobs:
    return {name: getattr(tiling, name) for name in (TILED if tiling.buffers else DIRECT)}


@functools.cache
def _space(is_tiled: bool, threads: int, workgroup_bytes: int) -> tuple[list[Tiling], cost.Floats]:
    limits = {"maxComputeInvocationsPerWorkgroup": threads, "maxComputeWorkgroupSizeX": threads}
    target = Target("", DEFAULT.limits | limits | {"maxComputeWorkgroupStorageSize": workgroup_bytes})
    knobs = {**(TILED if is_tiled else DIRECT), "splits": (1,)}
    unsplit = [
        tiling
        for tiling in itertools.starmap(Tiling, itertools.product(*knobs.values()))
        if _FEWEST_THREADS <= tiling.threads <= threads
        and 4 * tiling.sums * tiling.thread_k * max(tiling.prefetch, 1) <= _MOST_UNROLLED // (1 if is_tiled else 4)
        and next(tiling.refusals(target), None) is None
    ]
    table = np.repeat(cost.table(unsplit), len(_SPLITS), axis=1)
    table[Tiling._fields.index("splits")] = np.tile(_SPLITS, len(unsplit))
    return unsplit, table


@functools.lru_cache(maxsize=1024)
def _ranked(problem: Problem, is_tiled: bool, threads: int, workgroup_bytes: int, count: int) -> dict[Tiling, float]:
    unsplit, table = _space(is_tiled, threads, workgroup_bytes)
    _, _, slices, rows, _, depth, splits, *_ = table
    steps = np.ceil(problem.k / (slices * depth))
    every_split_works = np.ceil(steps / splits) * (splits - 1) < steps
    few_tiles = problem.batches * problem.m * problem.n * splits <= 2**23
    (usable,) = np.nonzero(every_split_works & ((splits == 1) | few_tiles) & (problem.a_along_k | (rows % 4 == 0)))
    times = cost.microseconds(problem, table[:, usable]).round(6)  # ties fall the same way on every machine
    best = np.argsort(times, kind="stable")[:count]
    return {
        unsplit[index // len(_SPLITS)]._replace(splits=_SPLITS[index % len(_SPLITS)]): time
        for index, time in zip(usable[best].tolist(), times[best].tolist(), strict=True)
    }


def shortlist(problem: Problem, target: Target, is_tiled: bool, count: int = _SHORTLIST) -> Mapping[Tiling, float]:
    """The most promising tilings that fit the target, best first, each with its estimated microseconds."""
    return _ranked(problem, is_tiled, target.threads, target.workgroup_bytes, count)


def estimate(problem: Problem, target: Target, tiling: Tiling) -> float:
    known = shortlist(problem, target, tiling.buffers > 0).get(tiling)
    return float(cost.microseconds(problem, cost.table([tiling]))[0]) if known is None else known
