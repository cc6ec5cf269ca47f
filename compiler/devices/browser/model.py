"""A bundle that is loaded in the browser's tab, and runs like a local one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from webgpu_compile.runtime.bundle import Function, read_description
from webgpu_compile.runtime.errors import InputError
from webgpu_compile.runtime.tensors import accept_array
from webgpu_compile.runtime.weights import read_manifest, warn_of_stand_ins

if TYPE_CHECKING:
    from .session import BrowserSession


class BrowserModel:
    def __init__(self, session: BrowserSession, folder: Path) -> None:
        self.description = read_description(folder)
        manifest = read_manifest(folder, self.description)
        warn_of_stand_ins(folder, manifest)
        self.has_stand_in_weights = manifest.metadata.stand_in
        self.adapter = session.adapter
        self._session = session
        self._name = session.serve_bundle(folder)
        session.call("load", model=self._name)

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        *,
        function: str | None = None,
        outputs: Iterable[str] | None = None,
        seed: int | None = None,
    ) -> dict[str, NDArray[Any]]:
        options = _given(function=function, outputs=None if outputs is None else list(outputs), seed=seed)
        packed = pack_inputs(self.description.function(function), inputs)
        return unpack_tensors(self._session.call("run", model=self._name, inputs=packed, options=options))

    def reset(self, function: str | None = None) -> None:
        self._session.call("reset", model=self._name, **_given(name=function))

    def close(self) -> None:
        self._session.notify("dispose", model=self._name)


def _given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def pack_inputs(function: Function, inputs: Mapping[str, ArrayLike]) -> list[dict[str, object]]:
    """Converted as a local run would. The page refuses names that the model lacks."""
    known = {item.name: item for item in function.inputs}
    tensors = pack_tensors({name: accept_array(v, known[name]) if name in known else v for name, v in inputs.items()})
    return [
        each | {"dtype": known[name].dtype} if name in known else each
        for name, each in zip(inputs, tensors, strict=True)
    ]


def pack_tensors(inputs: Mapping[str, ArrayLike]) -> list[dict[str, object]]:
    """Each array in a type that every browser has."""
    tensors: list[dict[str, object]] = []
    for name, value in inputs.items():
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise InputError(f"it has the type {array.dtype}", where=f"input {name!r}", remedy="give it numbers")
        carrier = "float32" if array.dtype.name == "float16" else array.dtype.name
        types = {"dtype": array.dtype.name, "carrier": carrier}
        tensors.append({"name": name, "shape": array.shape, **types, "bytes": array.astype(carrier).tobytes()})
    return tensors


def unpack_tensors(tensors: Iterable[Mapping[str, Any]]) -> dict[str, NDArray[Any]]:
    return {tensor["name"]: _array(tensor) for tensor in tensors}


def _array(tensor: Mapping[str, Any]) -> NDArray[Any]:
    carrier = "float32" if tensor["dtype"] == "float16" else tensor["dtype"]
    return np.frombuffer(tensor["bytes"], carrier).reshape(tensor["shape"]).astype(tensor["dtype"])
