"""What kernels are chosen for: the limits that they may use, a class of GPU, and a share of its memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import msgspec

from webgpu_compile.runtime.bundle import DEFAULT_LIMITS, LARGEST_BUFFER_BYTES
from webgpu_compile.runtime.errors import InputError

from .files.text import read_text
from .gpu_classes import INTEGRATED, Gpu

# What current desktop and laptop GPUs give a browser, Apple's included.
_DESKTOP_LIMITS = {
    "maxComputeWorkgroupStorageSize": 32768,
    "maxComputeInvocationsPerWorkgroup": 1024,
    "maxComputeWorkgroupSizeX": 1024,
    "maxComputeWorkgroupSizeY": 1024,
    "maxStorageBufferBindingSize": 2**30,
    "maxBufferSize": 2**30,
}


@dataclass(frozen=True)
class Target:
    name: str
    limits: dict[str, int]  # by WebGPU's names, never below its defaults
    gpu: Gpu = INTEGRATED
    scratch_bytes: float = math.inf  # what one kernel may take beyond its operands, to be faster
    derived_weights: bool = True  # whether a kernel may keep a transformed copy of its weights on the GPU

    @property
    def workgroup_bytes(self) -> int:
        return self.limits["maxComputeWorkgroupStorageSize"]

    @property
    def threads(self) -> int:
        """The most invocations in a one-dimensional workgroup."""
        return min(self.limits["maxComputeInvocationsPerWorkgroup"], self.limits["maxComputeWorkgroupSizeX"])

    @property
    def binding_bytes(self) -> int:
        return min(self.limits["maxStorageBufferBindingSize"], self.limits["maxBufferSize"])

    @property
    def page_words(self) -> int:
        """The most of a tensor that one buffer holds: a multiple of the 256 bytes at which bindings start."""
        return min(self.binding_bytes, LARGEST_BUFFER_BYTES) // 256 * 64

    @property
    def bindings(self) -> int:
        return self.limits["maxStorageBuffersPerShaderStage"]


DEFAULT = Target("default", dict(DEFAULT_LIMITS))
DESKTOP = Target("desktop", DEFAULT_LIMITS | _DESKTOP_LIMITS)


class _Adapter(msgspec.Struct):
    limits: dict[str, int]


class _Listing(msgspec.Struct):
    """What `devices --json` prints, or one adapter of it."""

    devices: list[_Adapter] = []
    limits: dict[str, int] | None = None


def read_target(name: str) -> Target:
    """`default`, `desktop`, or a file of adapters, whose least limits are the target."""
    if name in ("default", "desktop"):
        return DEFAULT if name == "default" else DESKTOP
    remedy = "a target is `default`, `desktop`, or a file that `webgpu-compile --json devices` wrote"
    try:
        listing = msgspec.json.decode(read_text(Path(name)), type=_Listing)
    except UnicodeDecodeError as error:
        raise InputError("it is not text in UTF-8 or UTF-16", where=f"target {name}", remedy=remedy) from error
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(str(error), where=f"target {name}", remedy=remedy) from error
    offers = [listing.limits] if listing.limits else [adapter.limits for adapter in listing.devices]
    if not offers:
        raise InputError("it lists no limits", where=f"target {name}", remedy=remedy)
    limits = {key: min(offer.get(key, least) for offer in offers) for key, least in DEFAULT_LIMITS.items()}
    for key, least in DEFAULT_LIMITS.items():
        if limits[key] < least:
            raise InputError(f"{key} is {limits[key]}, below WebGPU's minimum of {least}", where=f"target {name}")
    return Target("file", limits)
