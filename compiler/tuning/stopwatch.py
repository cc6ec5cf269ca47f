"""Times calls as a model would meet them: at the clock of a busy GPU, and after other kernels have run."""

from __future__ import annotations

import dataclasses
import math
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from ..devices.trial_device import Call, Job, Outcome, Pass, Shader, TrialDevice

MOST_REPEATS = 200
# While the tuner waits for shaders, an H100 falls to a sixth of its clock. Its governor takes about a second to act.
WARM_UP_SECONDS = 1.5
REHEATING_SHARE = 0.25  # of the time
SLOW_CLOCK = 1.2  # up to this, a time scales with the clock closely enough
HEATING_PASS_MS = 25.0
CACHE_BYTES = 96 << 20  # more than the last cache of most GPUs
COLD_RUNS = 5
COLD_MATTERS_MICROSECONDS = 200.0  # cold code and weights can double a brief kernel's time; a longer one hides them
FINE_CLOCK_MS = 0.25  # a device with a shortest pass this brief can time a single small dispatch

_SINK, _BALLAST = "stopwatch sink", "stopwatch ballast"
_SPIN = Shader(Path(__file__).with_name("spin.wgsl").read_text("utf-8"), ("storage",))
_TOUCH = Shader(Path(__file__).with_name("touch.wgsl").read_text("utf-8"), ("read-only-storage", "storage"))


class Stopwatch:
    def __init__(self, device: TrialDevice) -> None:
        self._device = device
        self._has_governor = not device.adapter.is_software
        self._yardstick = Pass((Call(_SPIN, (_SINK,), (1, 1, 1)),), self.repeats(200.0))
        self._best_yardstick_ms = math.inf
        self._has_ballast = False
        self._start = time.monotonic()
        self._heating_seconds = 0.0

    def repeats(self, microseconds: float) -> int:
        return min(MOST_REPEATS, math.ceil(1e3 * self._device.shortest_pass_ms / max(microseconds, 1.0)))

    def device_was_reset(self) -> None:
        self._has_ballast = False

    def time(
        self, job: Job, calls: tuple[Call, ...], expected_microseconds: float | None, cached: Sequence[str]
    ) -> tuple[Outcome, float]:
        """Execute `job`, then time `calls`, in microseconds. `cached` are the buffers that a run finds in cache."""
        create = {**job.create, _SINK: 16}
        is_brief = expected_microseconds is not None and expected_microseconds < COLD_MATTERS_MICROSECONDS
        if is_brief and self._has_governor and self._device.shortest_pass_ms <= FINE_CLOCK_MS:
            create |= {} if self._has_ballast else {_BALLAST: CACHE_BYTES}
            touches = tuple(Call(_TOUCH, (name, _SINK), (1024, 1, 1)) for name in (_BALLAST, *cached))
            timed = Pass(calls)
            passes = [Pass(touches), timed] * COLD_RUNS
        else:
            timed = Pass(calls, 1 if expected_microseconds is None else self.repeats(expected_microseconds))
            passes = [timed] * min(timed.repeats, 3)
        job = dataclasses.replace(job, create=create, passes=(*job.passes, *passes))
        outcome, slowdown = self._execute_at_full_clock(job)
        self._has_ballast |= _BALLAST in create
        times = [ms for each, ms in zip(job.passes, outcome.pass_ms, strict=False) if each is timed]
        return outcome, max(0.0, 1e3 * statistics.median(times) / timed.repeats / slowdown)

    def warm_up(self) -> None:
        if self._has_governor:
            self._heat(WARM_UP_SECONDS, until_full=math.isfinite(self._best_yardstick_ms))

    def _execute_at_full_clock(self, job: Job) -> tuple[Outcome, float]:
        """Also gives how many times slower than its best the GPU's clock still was."""
        if not self._has_governor:
            return self._device.execute(job), 1.0
        if math.isinf(self._best_yardstick_ms):
            self._heat(WARM_UP_SECONDS, until_full=False)
        job = dataclasses.replace(job, passes=(*job.passes, self._yardstick, self._yardstick))
        outcome = self._device.execute(job)
        may_heat = self._heating_seconds < WARM_UP_SECONDS + REHEATING_SHARE * (time.monotonic() - self._start)
        if self._slowdown(outcome) > SLOW_CLOCK and may_heat:
            self._heat(WARM_UP_SECONDS, until_full=True)
            outcome = self._device.execute(job)
        return outcome, max(self._slowdown(outcome), 1.0)

    def _heat(self, seconds: float, *, until_full: bool) -> None:
        start, repeats = time.monotonic(), 1
        load = (Call(_SPIN, (_SINK,), (4096, 1, 1)),)
        while time.monotonic() - start < seconds:
            job = Job(create={_SINK: 16}, passes=(Pass(load, repeats), self._yardstick, self._yardstick))
            outcome = self._device.execute(job)
            if self._slowdown(outcome) <= SLOW_CLOCK and until_full:
                break
            repeats = max(1, min(int(repeats * HEATING_PASS_MS / max(outcome.pass_ms[0], 0.01)), 4 * repeats, 1000))
        self._heating_seconds += time.monotonic() - start

    def _slowdown(self, outcome: Outcome) -> float:
        """From a job's last two passes. A timer's glitch in one of them neither sets a record nor counts as slow."""
        faster, slower = sorted(outcome.pass_ms[-2:])
        if slower > 0:
            self._best_yardstick_ms = min(self._best_yardstick_ms, slower)
        return faster / self._best_yardstick_ms
