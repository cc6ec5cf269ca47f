"""Timing on a local adapter, through the Python runtime."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from webgpu_compile.runtime.adapters import choose_adapter
from webgpu_compile.runtime.bundle import Function
from webgpu_compile.runtime.model import Model, load
from webgpu_compile.runtime.profiling import DispatchTime

from ...ir.recipes import Array
from .measure import Arrays, Measurement
from .timing import PeerTiming, time_runs


class LocalBench:
    _profile: Callable[[], list[DispatchTime]]

    def __init__(self, device: str | None = None) -> None:
        self.adapter = choose_adapter(device)
        self._device = device
        self._model: Model | None = None

    def measure(
        self, folder: Path, function: Function, inputs: Mapping[str, Array], seconds: float, profiled: bool = False
    ) -> Measurement:
        self.close()
        start = time.perf_counter()
        model = self._model = load(folder, device=self._device, functions=[function.name])
        outputs: Arrays = {}

        def step() -> None:
            if function.states:
                model.reset()
            outputs.update(model.run(inputs, function=function.name))

        def profile() -> list[DispatchTime]:
            model.reset()
            return model.profile(inputs, function=function.name)

        step()
        first_result_ms = (time.perf_counter() - start) * 1e3
        self._profile = profile
        return Measurement(time_runs(step, seconds), first_result_ms, outputs, model.memory())

    def dispatches(self) -> list[DispatchTime]:
        return self._profile()

    def split(self, seconds: float) -> None:
        """Only a page's time is split."""

    def time_peer(self, model: Path, inputs: Arrays, like: Arrays, seconds: float) -> tuple[PeerTiming, Arrays]:
        from .peer import time_peer

        self.close()
        return time_peer(model, inputs, list(like), seconds)

    def close(self) -> None:
        if self._model:
            self._model.close()
            self._model = None
