"""What `bench` finds, on a local adapter or in a page alike."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from webgpu_compile.runtime.bundle import Description, Function
from webgpu_compile.runtime.profiling import DispatchTime

from ...files import StrPath
from ...ir.recipes import Array
from ...stages.imported import function_keys, load_program
from ...stages.workspace import Workspace
from .profile import KernelTime, kernel_times, typical_run
from .timing import PeerTiming, Timing

PROFILED_RUNS = 7

Arrays = dict[str, Array]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measurement:
    timing: Timing
    first_result_ms: float  # from the folder to the first outputs
    outputs: Arrays  # of the last timed run
    memory: dict[str, int]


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
class Contest:
    peer: PeerTiming
    speedup: float
    difference: float  # the largest between its outputs and ours, as a share of its largest value


class NamedAdapter(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def is_software(self) -> bool: ...


class Bench(Protocol):
    """A device that times one runtime at a time. The profile is of the bundle that `measure` loaded."""

    @property
    def adapter(self) -> NamedAdapter: ...

    def measure(
        self, folder: Path, function: Function, inputs: Mapping[str, Array], seconds: float, profiled: bool = False
    ) -> Measurement: ...

    def dispatches(self) -> list[DispatchTime]:
        """Those of one more run."""

    def split(self, seconds: float) -> Split | None: ...

    def time_peer(self, model: Path, inputs: Arrays, like: Arrays, seconds: float) -> tuple[PeerTiming, Arrays]:
        """Unload our bundle, and time ONNX Runtime on `model`, whose outputs are `like` these."""


def contest(
    bench: Bench,
    workspace: Workspace,
    function: Function,
    inputs: Mapping[str, Array],
    ours: Measurement,
    seconds: float,
    model_file: StrPath | None = None,
) -> Contest:
    """Time ONNX Runtime on WebGPU, with the same model, weights, inputs and outputs."""
    from ..checking.comparison import compare
    from ..checking.reference import open_reference
    from ..checking.tolerance import Tolerance

    names = list(ours.outputs)
    with open_reference(workspace, function.name, model_file) as reference:
        peer, outputs = bench.time_peer(reference.cut(names), reference.feed(inputs), ours.outputs, seconds)
    comparisons = {name: compare(ours.outputs[name], outputs[name], Tolerance(of_largest=True)) for name in names}
    for name, comparison in comparisons.items():
        if comparison.fault:
            log.warning("the two disagree on %r: %s; `run --check` judges ours", name, comparison.fault)
    difference = max((each.error / (each.largest or 1) for each in comparisons.values()), default=0.0)
    return Contest(peer, peer.best.median_ms / ours.timing.median_ms, difference)


def profile(
    bench: Bench,
    workspace: Workspace,
    description: Description,
    function: Function,
    inputs: Mapping[str, Array],
    seconds: float,
) -> tuple[list[KernelTime], list[DispatchTime]]:
    deadline = time.perf_counter() + seconds
    runs = [bench.dispatches()]
    while len(runs) < PROFILED_RUNS and time.perf_counter() < deadline:
        runs.append(bench.dispatches())
    dispatches = typical_run(runs)
    return _kernel_times(workspace, description, function, inputs, dispatches), dispatches


def _kernel_times(
    workspace: Workspace,
    description: Description,
    function: Function,
    inputs: Mapping[str, Array],
    dispatches: list[DispatchTime],
) -> list[KernelTime]:
    from ...selection.tasks import find_tasks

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
