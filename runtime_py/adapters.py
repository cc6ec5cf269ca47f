"""The machine's GPUs, described in WebGPU's own names, and the choice among them."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import tempfile
from dataclasses import dataclass, field

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from .errors import DeviceError
from .native import speed_up_type_parsing

# PCI vendor ids, under the names that browsers report.
_VENDORS = {
    0x1002: "amd", 0x1010: "img-tec", 0x106B: "apple", 0x10DE: "nvidia", 0x13B5: "arm", 0x1414: "microsoft",
    0x14E4: "broadcom", 0x1AE0: "google", 0x5143: "qualcomm", 0x8086: "intel", 0x10005: "mesa",
}  # fmt: skip
_PREFERENCE = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}


@dataclass(frozen=True)
class Adapter:
    name: str
    key: str  # "vendor/model", as the `adapter:` traits of a bundle spell it
    backend: str
    kind: str
    limits: dict[str, int] = field(compare=False, repr=False)
    features: frozenset[str] = field(repr=False)
    wgpu: wgpu.GPUAdapter = field(repr=False)

    @property
    def is_software(self) -> bool:
        return self.kind == "CPU"

    def __str__(self) -> str:
        return f"{self.name} ({self.backend})"


@functools.cache
def list_adapters() -> tuple[Adapter, ...]:
    """Every adapter, the most preferred first."""
    speed_up_type_parsing()
    if sys.platform == "linux":
        os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())  # or Mesa complains on stderr
    # OpenGL is slow to start, and browsers do not compute on it. A program that already uses wgpu keeps its set-up.
    with contextlib.suppress(RuntimeError):
        set_instance_extras(backends=["Primary"], flags=["DiscardHalLabels"])
    adapters = [_describe(adapter) for adapter in wgpu.gpu.enumerate_adapters_sync()]
    usable = [adapter for adapter in adapters if adapter.backend != "OpenGL"]
    return tuple(sorted(usable, key=lambda adapter: _PREFERENCE.get(adapter.kind, 2)))


def choose_adapter(name: str | None = None) -> Adapter:
    """The best adapter, or the one that `name` gives by its number in the list or by a part of its name."""
    adapters = list_adapters()
    if not adapters:
        raise DeviceError(
            "no WebGPU adapter was found",
            remedy="install your GPU's Vulkan driver, or a software one (Debian: apt install mesa-vulkan-drivers)",
        )
    if name is None:
        return adapters[0]
    if name in map(str, range(len(adapters))):
        return adapters[int(name)]
    for adapter in adapters:
        if not name.isdigit() and name.lower() in f"{adapter} {adapter.key}".lower():
            return adapter
    choices = ", ".join(f"{number}: {adapter}" for number, adapter in enumerate(adapters))
    raise DeviceError(f"no adapter matches {name!r}", remedy=f"give a number or a part of a name from: {choices}")


def _describe(adapter: wgpu.GPUAdapter) -> Adapter:
    info = adapter.info
    vendor = _VENDORS.get(info["vendor_id"]) or info["vendor"] or info["device"].partition(" ")[0]
    return Adapter(
        name=info["device"],
        key=f"{_slug(vendor)}/{_slug(info['device'])}",
        backend=info["backend_type"],
        kind=info["adapter_type"],
        limits={_camel_case(name): value for name, value in adapter.limits.items()},
        features=frozenset("subgroups" if name == "subgroup" else name for name in adapter.features),
        wgpu=adapter,
    )


def _slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")


def _camel_case(name: str) -> str:
    first, *rest = name.split("-")
    return first + "".join(word[0].upper() + word[1:].replace("d", "D" if word[0].isdigit() else "d") for word in rest)
