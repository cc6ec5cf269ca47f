"""One way of timing, for us and for the peer."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from webgpu_compile.runtime.profiling import DispatchTime

from ..ir.recipes import Array

FEWEST_RUNS = 3
MOST_RUNS = 2000
PROFILED_RUNS = 7

Arrays = dict[str, Array]


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p10_ms: float
    p90_ms: float
    runs: int
    cpu_ms: float | None = None  # a run's mean, over all threads and processes

    @classmethod
    def of(cls, samples_ms: Sequence[float]) -> Timing:
        ordered = sorted(samples_ms)
        tenth = len(ordered) // 10
        return cls(statistics.median(ordered), ordered[tenth], ordered[-1 - tenth], len(ordered))


@dataclass(frozen=True)
class Split:
    """The parts of a run in a page, and what reading one word back takes there with our wait and with the browser's."""

    upload_ms: float
    encoding_ms: float
    gpu_ms: float
    waiting_ms: float
    read_back_ms: float
    round_trip_ms: float
    unhurried_round_trip_ms: float


@dataclass(frozen=True)
class Measurement:
    timing: Timing
    first_result_ms: float  # from the folder to the first outputs
    outputs: Arrays  # of the last timed run
    memory: dict[str, int]
    memory_plan: str
    dispatches: Sequence[DispatchTime] = ()  # of a typical run, in a profile
    split: Split | None = None  # in a page's profile


@dataclass(frozen=True)
class PeerTiming:
    version: str
    first_result_ms: float  # from the file to the first outputs
    plain: Timing
    captured: Timing | None
    capture_refusal: str  # why there is no captured timing
    hurried: Timing | None = None  # in a page, if it waited for the GPU as our runtime does

    @property
    def best(self) -> Timing:
        return min(self.plain, self.captured or self.plain, key=lambda timing: timing.median_ms)


def agrees_with_plain_run(outputs: Mapping[str, Array], plain: Mapping[str, Array]) -> bool:
    """A captured graph can leave nodes out without a word, and its time would then mean nothing."""
    return all(
        np.allclose(outputs[name], array, 1e-2, 1e-2 * np.abs(array[np.isfinite(array)]).max(initial=0), equal_nan=True)
        for name, array in plain.items()
    )


def typical_run(profile: Callable[[], list[DispatchTime]], seconds: float) -> list[DispatchTime]:
    """The dispatches laid end to end, each with its median time over a few runs on the same inputs."""
    deadline = time.perf_counter() + seconds
    runs = [profile()]
    while len(runs) < PROFILED_RUNS and time.perf_counter() < deadline:
        runs.append(profile())
    launches = [each.launch for each in runs[0]]
    alike = [run for run in runs if [each.launch for each in run] == launches]  # a random draw may steer a branch
    result, now = [], 0.0
    for repeats in zip(*alike, strict=True):
        duration = statistics.median(each.end_ns - each.start_ns for each in repeats)
        result.append(repeats[0]._replace(start_ns=now, end_ns=now + duration))
        now += duration
    return result


def time_once(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return (time.perf_counter() - start) * 1e3


def time_runs(step: Callable[[], object], seconds: float) -> Timing:
    """Warm up, then time `step` for about `seconds`. It must return only when its results are on the host."""
    return time_repeats(functools.partial(_repeat, step), seconds, time.process_time)


def time_repeats(
    repeat: Callable[[float, int], list[float]], seconds: float, cpu_seconds: Callable[[], float] | None
) -> Timing:
    """`repeat(seconds, fewest)` runs for that long, or at least that often, and gives each run's milliseconds."""
    repeat(seconds, 1)  # an idle GPU takes about a second to raise its clock
    before = cpu_seconds() if cpu_seconds else 0.0
    timing = Timing.of(repeat(seconds, FEWEST_RUNS))
    return replace(timing, cpu_ms=max(cpu_seconds() - before, 0) * 1e3 / timing.runs) if cpu_seconds else timing


def _repeat(step: Callable[[], object], seconds: float, fewest: int) -> list[float]:
    deadline = time.perf_counter() + seconds
    samples: list[float] = []
    while len(samples) < fewest or (time.perf_counter() < deadline and len(samples) < MOST_RUNS):
        samples.append(time_once(step))
    return samples
