"""What every kind of device does: it loads bundles, runs the tuner's trials, and times."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from webgpu_compile.runtime.bundle import Function

from .timing import Arrays, Measurement, PeerTiming
from .trial_device import Adapter, TrialDevice


class LoadedModel(Protocol):
    """The part of the Python runtime's `Model` that every device has."""

    @property
    def has_stand_in_weights(self) -> bool: ...

    def run(self, inputs: Arrays, *, function: str | None = None, seed: int | None = None) -> Arrays: ...


class Device(Protocol):
    adapter: Adapter

    def load(self, folder: Path, memory_budget: float | None = None) -> AbstractContextManager[LoadedModel]: ...

    def trials(self, limits: Mapping[str, int]) -> AbstractContextManager[TrialDevice]:
        """With at least these limits, as far as the adapter has them."""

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
        """Load the bundle afresh, and time it from host arrays to host arrays."""

    def time_peer(self, model: Path, inputs: Arrays, like: Arrays, seconds: float) -> tuple[PeerTiming, Arrays]:
        """Time ONNX Runtime's WebGPU provider on `model`, whose outputs are `like` these. Also returns its outputs."""

    def show_progress(self, done: float, total: float) -> None:
        """Tell whoever is at the device, if it has a screen of its own."""
