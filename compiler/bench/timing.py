"""One way of timing, for us and for the peer."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WARM_UP_SHARE = 1.0  # an idle GPU takes about a second to raise its clock
FEWEST_RUNS = 3
MOST_RUNS = 2000


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p10_ms: float
    p90_ms: float
    runs: int

    @classmethod
    def of(cls, samples_ms: Sequence[float]) -> Timing:
        ordered = sorted(samples_ms)
        tenth = len(ordered) // 10
        return cls(statistics.median(ordered), ordered[tenth], ordered[-1 - tenth], len(ordered))


def time_once(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return (time.perf_counter() - start) * 1e3


def time_runs(step: Callable[[], object], seconds: float) -> Timing:
    """Warm up, then time `step` for about `seconds`. It must return only when its results are on the host."""
    _repeat(step, seconds * WARM_UP_SHARE, fewest=1)
    return Timing.of(_repeat(step, seconds, FEWEST_RUNS))


def _repeat(step: Callable[[], object], seconds: float, fewest: int) -> list[float]:
    deadline = time.perf_counter() + seconds
    samples: list[float] = []
    while len(samples) < fewest or (time.perf_counter() < deadline and len(samples) < MOST_RUNS):
        samples.append(time_once(step))
    return samples
