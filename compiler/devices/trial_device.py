"""What the tuner needs of a GPU. Everything is plain data, so a browser tab can serve as well as a local adapter.

A device knows nothing of kernels: filling, poisoning and comparing buffers are dispatches like any other.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

BindingType: TypeAlias = Literal["read-only-storage", "storage", "uniform"]


@dataclass(frozen=True)
class Adapter:
    """A GPU as WebGPU's `GPUAdapterInfo` describes it. Features and limits have WebGPU's own names."""

    vendor: str  # "nvidia", "apple", ...
    architecture: str  # empty where the implementation does not say
    description: str
    is_software: bool
    features: frozenset[str]
    limits: dict[str, int]

    @property
    def name(self) -> str:
        return self.description or f"{self.vendor} {self.architecture}".strip() or "an unnamed adapter"

    @property
    def key(self) -> str:
        """`vendor/model`, as the database and a bundle's `adapter:` traits spell it."""
        parts = (self.vendor, self.architecture)
        return "/".join(re.sub("[^a-z0-9]+", "-", part.lower()).strip("-") for part in parts)


@dataclass(frozen=True)
class Shader:
    """WGSL with the entry point `main` and one bind group. The device adds the `enable` lines that `features` need."""

    code: str
    bindings: tuple[BindingType, ...]  # by binding number
    features: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    shader: Shader
    buffers: tuple[str, ...]  # by binding number, each bound whole
    grid: tuple[int, int, int]


@dataclass(frozen=True)
class Pass:
    """One compute pass that makes `calls` in order, `repeats` times over."""

    calls: tuple[Call, ...]
    repeats: int = 1


@dataclass(frozen=True)
class Job:
    """One round trip, whose parts happen in the order listed. Buffers last from job to job."""

    release: tuple[str, ...] = ()
    create: dict[str, int | bytes] = field(default_factory=dict)  # so many zero bytes, or these; replaces a namesake
    passes: tuple[Pass, ...] = ()
    read: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    pass_ms: tuple[float, ...]  # each pass's whole time, from timestamps where the device has them
    data: dict[str, bytes]


class JobFailedError(Exception):
    """The job's shaders or calls were refused. The device still works, and holds the buffers of earlier jobs."""


class DeviceResetError(JobFailedError):
    """The job cost the device. It has been opened again, with no buffers."""


class TrialDevice(Protocol):
    """A GPU that runs jobs. One that is gone for good raises `DeviceError`."""

    adapter: Adapter

    @property
    def shortest_pass_ms(self) -> float:
        """How long a pass must take for its time to be good to about 1%."""

    def prepare(self, shaders: Sequence[Shader]) -> None:
        """Start compiling shaders that later jobs use, without waiting. Their errors belong to those jobs."""

    def forget(self, shaders: Sequence[Shader]) -> None:
        """Free compiled shaders. A job that uses one again compiles it again."""

    def execute(self, job: Job) -> Outcome: ...
