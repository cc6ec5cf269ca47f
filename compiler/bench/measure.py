"""The parts of `bench`: our timing, the peer's beside it, and the profile."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from webgpu_compile.runtime.bundle import Description, Function
from webgpu_compile.runtime.model import Model
from webgpu_compile.runtime.profiling import DispatchTime

from ..imported import function_keys, load_program
from ..ir.recipes import Array
from ..workspace import StrPath, Workspace
from .profile import KernelTime, kernel_times, typical_run
from .timing import FEWEST_RUNS, MOST_RUNS, WARM_UP_SHARE, Timing, time_once, time_runs

if TYPE_CHECKING:
    from .peer import PeerTiming

PROFILED_RUNS = 7

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measurement:
    timing: Timing
    first_result_ms: float  # from the folder to the first outputs
    outputs: dict[str, Array]


@dataclass(frozen=True)
class Contest:
    peer: PeerTiming
    speedup: float
    difference: float  # the largest between its outputs and ours, as a share of its largest value


def measure(model: Any, function: Function, inputs: Mapping[str, Array], load_ms: float, seconds: float) -> Measurement:
    """Time a bundle that a local adapter or a browser has just loaded."""

    def step() -> dict[str, Array]:
        if function.states:
            model.reset()
        outputs: dict[str, Array] = model.run(inputs, function=function.name)
        return outputs

    start = time.perf_counter()
    outputs = step()
    first_result_ms = load_ms + (time.perf_counter() - start) * 1e3
    if isinstance(model, Model):
        return Measurement(time_runs(step, seconds), first_result_ms, outputs)
    # Timed in the page, clear of the connection.
    (estimate_ms,) = model.benchmark(inputs, function=function.name, runs=1, warmup=0)
    runs = min(max(FEWEST_RUNS, int(1e3 * seconds / max(estimate_ms, 0.1))), MOST_RUNS)
    samples = model.benchmark(inputs, function=function.name, runs=runs, warmup=int(runs * WARM_UP_SHARE))
    return Measurement(Timing.of(samples), first_result_ms, outputs)


def contest(
    workspace: Workspace,
    function: Function,
    inputs: Mapping[str, Array],
    ours: Measurement,
    seconds: float,
    model_file: StrPath | None = None,
) -> Contest:
    """Time ONNX Runtime's WebGPU provider on the same model, weights, inputs and outputs."""
    from ..checking.comparison import compare
    from ..checking.reference import open_reference
    from ..checking.tolerance import Tolerance
    from .peer import time_peer

    names = list(ours.outputs)
    with open_reference(workspace, function.name, model_file) as reference:
        peer, outputs = time_peer(reference.cut(names), reference.feed(inputs), names, seconds)
    comparisons = {name: compare(ours.outputs[name], outputs[name], Tolerance(of_largest=True)) for name in names}
    for name, comparison in comparisons.items():
        if comparison.fault:
            log.warning("the two disagree on %r: %s; `run --check` judges ours", name, comparison.fault)
    difference = max((each.error / (each.largest or 1) for each in comparisons.values()), default=0.0)
    return Contest(peer, peer.best.median_ms / ours.timing.median_ms, difference)


def profile(
    workspace: Workspace, model: Model, function: Function, inputs: Mapping[str, Array], seconds: float
) -> tuple[list[KernelTime], list[DispatchTime]]:
    runs: list[list[DispatchTime]] = []
    spent_ms = 0.0
    while len(runs) < PROFILED_RUNS and (not runs or spent_ms < seconds * 1e3):
        model.reset()
        spent_ms += time_once(lambda: runs.append(model.profile(inputs, function=function.name)))
    dispatches = typical_run(runs)
    return _kernel_times(workspace, model.description, function, inputs, dispatches), dispatches


def _kernel_times(
    workspace: Workspace,
    description: Description,
    function: Function,
    inputs: Mapping[str, Array],
    dispatches: list[DispatchTime],
) -> list[KernelTime]:
    from ..tuning.tasks import find_tasks

    if not function_keys(workspace):
        return kernel_times(description, dispatches, {})
    sizes = {
        axis: size
        for tensor in function.inputs
        if not tensor.is_seed
        for axis, size in zip(tensor.shape, inputs[tensor.name].shape, strict=True)
        if isinstance(axis, str)
    }
    tasks = find_tasks(load_program(workspace), workspace.target, sizes, function.name)
    return kernel_times(description, dispatches, tasks)
