"""A local adapter as a `Device`, through the Python runtime."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from webgpu_compile.runtime.adapters import choose_adapter
from webgpu_compile.runtime.bundle import Function
from webgpu_compile.runtime.model import Model
from webgpu_compile.runtime.opening import load
from webgpu_compile.runtime.profiling import DispatchTime

from ..timing import Arrays, Measurement, PeerTiming, time_runs, typical_run
from .trials import LocalTrials, describe

log = logging.getLogger(__name__)


class LocalDevice:
    def __init__(self, name: str | None) -> None:
        self.adapter = describe(choose_adapter(name))
        self._name = name

    def load(self, folder: Path, memory_budget: float | None = None) -> Model:
        return load(folder, device=self._name, memory_budget=memory_budget)

    def trials(self, limits: Mapping[str, int]) -> closing[LocalTrials]:
        return closing(LocalTrials(self._name, limits))

    def measure(
        self,
        folder: Path,
        function: Function,
        inputs: Arrays,
        seconds: float,
        *,
        profile: bool,
        memory_budget: float | None = None,
    ) -> Measurement:
        outputs: Arrays = {}

        def step() -> None:
            if function.states:
                model.reset()
            outputs.update(model.run(inputs, function=function.name))

        def dispatches() -> list[DispatchTime]:
            model.reset()
            return model.profile(inputs, function=function.name)

        start = time.perf_counter()
        with load(folder, device=self._name, functions=[function.name], memory_budget=memory_budget) as model:
            step()
            first_result_ms = (time.perf_counter() - start) * 1e3
            timing, memory = time_runs(step, seconds), model.memory()
            typical = typical_run(dispatches, seconds) if profile else ()
        return Measurement(timing, first_result_ms, outputs, memory, model.memory_plan, dispatches=typical)

    def time_peer(self, model: Path, inputs: Arrays, like: Arrays, seconds: float) -> tuple[PeerTiming, Arrays]:
        from .peer import time_peer

        if choose_adapter(self._name) != choose_adapter():
            log.warning("onnxruntime chooses its own adapter, so it may not be timed on %s", self.adapter.name)
        return time_peer(model, inputs, list(like), seconds)

    def show_progress(self, done: float, total: float) -> None:
        """The terminal is its only screen."""
