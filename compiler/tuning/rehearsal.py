"""Runs a whole model on a trial device, to see what a choice of kernels does to its time.

The launches come in the model's order, in its buffer slots and on seeded weights of its sizes, so each kernel meets the
caches as it will in use. A loop's body runs once, and so does each side of a branch.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from ..devices.trial_device import Call, Job, Pass, TrialDevice
from ..host.buffers import derived_key, function_slots
from ..host.pacing import SUBMISSION_OPERATIONS
from ..host.slots import Scratch
from ..ir.evaluate import evaluate
from ..ir.program import Function, Program
from ..kernels import registry
from ..kernels.family import STATUS, UNKNOWN_SIZE, Plan, Variant
from ..kernels.registry import Candidate
from ..selection.choices import choice_of
from ..selection.database import Choice
from ..selection.tasks import Task, find_tasks, sized_launches
from ..target import Target
from .filling import fill, padded_bytes, pattern_for
from .plans import bind_plan

Lineup = Mapping[str, Candidate]  # by the task's key; any other task has its untuned choice

FEWEST_TURNS, MOST_TURNS = 3, 15
COMPARISON_MS = 100.0  # of the GPU's time, unless the fewest turns take longer
_SPREAD = 0.1  # of weights and inputs, about zero; small enough that values stay finite through most models


@dataclass
class _Run:
    """All that one lineup needs on the device."""

    words: dict[str, int] = field(default_factory=lambda: {STATUS: 1})
    weights: dict[str, str] = field(default_factory=dict)  # the storage of each
    inputs: dict[str, str] = field(default_factory=dict)
    uniforms: dict[str, bytes] = field(default_factory=dict)
    setups: dict[str, tuple[Call, ...]] = field(default_factory=dict)  # by the first buffer that each derives
    submissions: list[list[Call]] = field(default_factory=lambda: [[]])

    def need(self, name: str, words: int) -> str:
        self.words[name] = max(self.words.get(name, 0), words)
        return name


class Rehearsal:
    def __init__(self, program: Program, target: Target, at: Mapping[str, int], device: TrialDevice) -> None:
        self._program = program
        self._target = target
        self._at = at
        self._device = device
        self._plans: dict[tuple[str, Choice | None], Plan] = {}
        self._derived: dict[Hashable, str] = {}
        self._resident: dict[str, int] = {}  # the words of each buffer on the device
        self._run_ms = math.inf

    def time_ratio(self, first: Lineup, second: Lineup, warm_up: Callable[[], None]) -> float:
        """The time of a run with `first`, as a share of one with `second`. They take turns, on the same buffers."""
        runs = self._run_of(first), self._run_of(second)
        self._device.prepare([call.shader for run in runs for calls in run.submissions for call in calls])
        inputs = self._provide(runs)
        repeats = 1 if math.isinf(self._run_ms) else math.ceil(self._device.shortest_pass_ms / self._run_ms)

        def take_turns(turns: int) -> list[tuple[float, float]]:
            # Each goes first in every other turn.
            order = [side ^ turn % 2 for turn in range(turns) for side in (0, 1)]
            passes = [[Pass(tuple(calls), repeats) for calls in run.submissions] for run in runs]
            job = Job(passes=tuple(each for side in order for each in (inputs, *passes[side])))
            pass_ms = iter(self._device.execute(job).pass_ms)
            times: list[list[float]] = [[], []]
            for side in order:
                next(pass_ms)
                times[side].append(max(sum(next(pass_ms) for _ in passes[side]) / repeats, 1e-3))
            return list(zip(*times, strict=True))

        self._run_ms = min(take_turns(1)[0])  # not compared: a driver may finish compiling only now
        repeats = math.ceil(self._device.shortest_pass_ms / self._run_ms)
        warm_up()
        turns = min(max(int(COMPARISON_MS / (2 * repeats * self._run_ms)), FEWEST_TURNS), MOST_TURNS)
        return statistics.median(ours / theirs for ours, theirs in take_turns(turns))

    @functools.cached_property
    def _tasks(self) -> dict[int, Task]:
        return find_tasks(self._program, self._target, self._at)

    def _plan(self, task: Task, lineup: Lineup) -> Plan:
        chosen = lineup.get(task.key)
        key = task.key, choice_of(chosen) if chosen else None
        if key not in self._plans:
            offered = self._device.adapter.features
            chosen = chosen or next(each for each in registry.candidates(task.work) if offered >= set(each.features))
            self._plans[key] = chosen.plan(task.work)
        return self._plans[key]

    def _run_of(self, lineup: Lineup) -> _Run:
        run = _Run()
        plans = {kernel: self._plan(task, lineup) for kernel, task in self._tasks.items()}
        work = 0
        for function in self._program.functions.values():
            for operations, calls in self._launches(run, function, plans):
                if (work := work + operations) > SUBMISSION_OPERATIONS and run.submissions[-1]:
                    work = operations
                    run.submissions.append([])
                run.submissions[-1] += calls
        return run

    def _launches(self, run: _Run, function: Function, plans: Mapping[int, Plan]) -> Iterator[tuple[int, list[Call]]]:
        """Each launch's operations and calls. What they need is added to `run`."""
        program = self._program
        variants = [[Variant("", {}, plans.get(kernel, Plan(())))] for kernel in range(len(program.kernels))]
        slots = function_slots(program, function, variants, self._at).slots
        inputs = {each.buffer for each in function.inputs}

        def place(buffer: Hashable) -> str:
            return f"slot {slots[buffer]}" if buffer in slots else f"own {buffer}"

        for number, (launch, sizes, words) in enumerate(sized_launches(program, function, self._at)):
            task, plan = self._tasks[launch.kernel], plans[launch.kernel]
            if not task.fits(self._device.adapter.limits):
                continue
            names = {}
            for local, buffer in launch.buffers.items():
                names[local] = run.need(place(buffer), evaluate(words[buffer], sizes, UNKNOWN_SIZE))
                if buffer in program.parameters or buffer in inputs:
                    (run.inputs if buffer in inputs else run.weights)[names[local]] = task.work.kernel.buffers[local]
            names |= {local: place(Scratch(number, i)) for i, local in enumerate(plan.scratch)}
            for local in plan.derived:
                names[local] = self._derived.setdefault(
                    derived_key(launch, plan, local), f"derived {len(self._derived)}"
                )
            bound = bind_plan(plan, {**task.work.sizes, **sizes}, names)
            for local, needed in bound.temporaries.items():
                run.need(names[local], needed)
            # Named by their content, since launches and lineups differ in them.
            uniforms = {name: f"uniforms {content.hex()}" for name, content in bound.uniforms.items()}
            run.uniforms |= {uniforms[name]: content for name, content in bound.uniforms.items()}
            if plan.derived:
                run.setups[names[next(iter(plan.derived))]] = tuple(_renamed(call, uniforms) for call in bound.setup)
            yield task.operations, [_renamed(call, uniforms) for call in bound.calls]

    def _provide(self, runs: tuple[_Run, _Run]) -> Pass:
        """Make and fill what the device lacks, and free what it no longer needs. Returns the pass that draws inputs."""
        first, second = runs
        words = {name: max(run.words.get(name, 0) for run in runs) for name in first.words | second.words}
        new = {name: count for name, count in words.items() if self._resident.get(name, -1) < count}
        create: dict[str, int | bytes] = {name: padded_bytes(count) for name, count in new.items()}
        create |= first.uniforms | second.uniforms

        def fills(storages: Mapping[str, str]) -> list[Call]:
            patterns = {name: pattern_for(storage) for name, storage in storages.items()}
            return [fill(create, name, words[name], each, 1, -_SPREAD / 2, _SPREAD) for name, each in patterns.items()]

        calls = fills({name: storage for name, storage in (first.weights | second.weights).items() if name in new})
        calls += [call for name, setup in (first.setups | second.setups).items() if name in new for call in setup]
        inputs = Pass(tuple(fills(first.inputs | second.inputs)))
        self._device.execute(Job(tuple(self._resident.keys() - words), create, (Pass(tuple(calls)),) if calls else ()))
        self._resident = {name: self._resident.get(name, 0) for name in words} | new
        return inputs


def _renamed(call: Call, names: Mapping[str, str]) -> Call:
    return dataclasses.replace(call, buffers=tuple(names.get(name, name) for name in call.buffers))
