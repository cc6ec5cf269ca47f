"""A bundle that is loaded in the browser's tab, and runs like a local one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from webgpu_compile.runtime.bundle import read_description
from webgpu_compile.runtime.errors import InputError
from webgpu_compile.runtime.tensors import accept_array
from webgpu_compile.runtime.weights import read_manifest, warn_of_stand_ins

if TYPE_CHECKING:
    from .session import BrowserSession


class BrowserModel:
    def __init__(self, session: BrowserSession, name: str, folder: Path) -> None:
        self.description = read_description(folder)
        manifest = read_manifest(folder, self.description)
        warn_of_stand_ins(folder, manifest)
        self.has_stand_in_weights = manifest.metadata.stand_in
        self.adapter = session.adapter
        self._session = session
        self._name = name
        session.call("load", model=name)

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        *,
        function: str | None = None,
        outputs: Iterable[str] | None = None,
        seed: int | None = None,
    ) -> dict[str, NDArray[Any]]:
        options = _given(function=function, outputs=None if outputs is None else list(outputs), seed=seed)
        results = self._session.call("run", model=self._name, inputs=self._encode(inputs, function), options=options)
        return {item["name"]: _array(item) for item in results}

    def benchmark(
        self, inputs: Mapping[str, ArrayLike], *, function: str | None = None, runs: int = 20, warmup: int = 3
    ) -> list[float]:
        """Milliseconds a run, timed in the page, from host arrays to host arrays."""
        options = _given(function=function, runs=runs, warmup=warmup)
        return list(
            self._session.call("benchmark", model=self._name, inputs=self._encode(inputs, function), options=options)
        )

    def reset(self, function: str | None = None) -> None:
        self._session.call("reset", model=self._name, **_given(name=function))

    def close(self) -> None:
        self._session.notify("dispose", model=self._name)

    def _encode(self, inputs: Mapping[str, ArrayLike], function: str | None) -> list[dict[str, object]]:
        """Converted as a local run would. The page refuses names that the model lacks."""
        known = {item.name: item for item in self.description.function(function).inputs}
        return _flatten({name: accept_array(v, known[name]) if name in known else v for name, v in inputs.items()})


def _given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def _flatten(inputs: Mapping[str, ArrayLike]) -> list[dict[str, object]]:
    """Each array in a type that every browser has."""
    tensors: list[dict[str, object]] = []
    for name, value in inputs.items():
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise InputError(f"it has the type {array.dtype}", where=f"input {name!r}", remedy="give it numbers")
        carrier = "float32" if array.dtype.name == "float16" else array.dtype.name
        tensors.append(
            {"name": name, "shape": array.shape, "carrier": carrier, "bytes": array.astype(carrier).tobytes()}
        )
    return tensors


def _array(tensor: Mapping[str, Any]) -> NDArray[Any]:
    carrier = "float32" if tensor["dtype"] == "float16" else tensor["dtype"]
    return np.frombuffer(tensor["bytes"], carrier).reshape(tensor["shape"]).astype(tensor["dtype"])
