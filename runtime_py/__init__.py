"""Loads a bundle and runs it on the local GPU: `load("dist").run({"x": x})`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from .errors import BundleError, DeviceError, Error, InputError, ModelError

if TYPE_CHECKING:
    from .generation import generate
    from .model import Model
    from .opening import load
    from .tensors import GpuTensor

__all__ = ["BundleError", "DeviceError", "Error", "GpuTensor", "InputError", "Model", "ModelError", "generate", "load"]

_MODULES = {"GpuTensor": ".tensors", "Model": ".model", "generate": ".generation", "load": ".opening"}


def __getattr__(name: str) -> object:
    # wgpu takes half a second to import, which a command that only needs the errors or the formats should not pay.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
