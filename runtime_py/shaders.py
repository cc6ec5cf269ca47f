"""A bundle's shaders and their pipelines."""

from pathlib import Path

from .bundle import REBUILD, Description
from .device import Device, Pipeline
from .errors import BundleError, DeviceError
from .files import read_checked


class Shaders:
    def __init__(self, folder: Path, device: Device, description: Description) -> None:
        self.pipelines: dict[int, Pipeline] = {}
        self.failed: set[int] = set()
        self._folder, self._device, self._description = folder, device, description

    def compile(self, index: int) -> None:
        """Thread-safe."""
        if index >= len(self._description.shaders):
            raise BundleError(f"there is no shader {index}", where=self._description.wasm.path, remedy=REBUILD)
        shader = self._description.shaders[index]
        code = read_checked(self._folder, shader.path, shader.sha256, REBUILD).decode(errors="replace")
        try:
            self.pipelines[index] = self._device.pipeline(code, shader.bindings)
        except DeviceError as error:
            self.failed.add(index)
            raise DeviceError(error.cause, where=shader.path, remedy=error.remedy) from error
