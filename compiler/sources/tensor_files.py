"""Arrays in the files that people have: .npz, .npy, ONNX's .pb tensors and JSON lists. Nothing is unpickled."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from webgpu_compile.runtime.errors import InputError

if TYPE_CHECKING:
    from ..ir.recipes import Array

UNNAMED = ""
_REMEDY = "give an .npz, .npy, .pb or .json file of numbers"


def read_arrays(path: Path) -> dict[str, Array]:
    """The file's arrays by name, in the machine's byte order. An array with no name is under `UNNAMED`."""
    where = str(path)
    if not path.is_file():
        raise InputError("this is a folder" if path.is_dir() else "there is no such file", where=where, remedy=_REMEDY)
    kind = path.suffix.lower()
    if kind not in _READERS:
        raise InputError("its name does not say what kind of file it is", where=where, remedy=_REMEDY)
    try:
        arrays = _READERS[kind](path)
    except Exception as error:  # each library has errors of its own for a damaged file, and numpy passes on zlib's
        raise InputError(f"cannot read it as {kind}: {error}", where=where, remedy=_REMEDY) from error
    for name, array in arrays.items():
        if array.dtype.kind in "OSUMmc" or array.dtype.names:
            raise InputError(f"{repr(name) if name else 'it'} holds other things than real numbers", where=where)
    return {name: array.astype(array.dtype.newbyteorder("="), order="C", copy=False) for name, array in arrays.items()}


def read_array(path: Path, name: str) -> Array:
    """The file's only array, or else the one called `name`."""
    arrays = read_arrays(path)
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if name not in arrays:
        raise InputError(f"it has no array {name!r}, only {list(arrays)}", where=str(path))
    return arrays[name]


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez`, but for any names, with no date inside, and whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with zipfile.ZipFile(partial, "w") as archive:
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _read_numpy(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):  # numpy would suggest unpickling it
            raise ValueError("numpy did not write this file")
        file.seek(0)
        loaded = np.load(file, allow_pickle=False)
        return {UNNAMED: loaded} if isinstance(loaded, np.ndarray) else {key: np.asarray(loaded[key]) for key in loaded}


def _read_onnx_tensor(path: Path) -> dict[str, Array]:
    import onnx

    tensor = onnx.TensorProto.FromString(path.read_bytes())
    if tensor.data_location == onnx.TensorProto.EXTERNAL or not tensor.data_type:
        raise ValueError("it is not an ONNX tensor with its data inside")
    return {tensor.name: onnx.numpy_helper.to_array(tensor)}


def _read_json(path: Path) -> dict[str, Array]:
    document = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    named = document if isinstance(document, dict) else {UNNAMED: document}
    return {name: _exact_array(value) for name, value in named.items()}


def _exact_array(lists: object) -> Array:
    """numpy makes floats of all the numbers if one is 2.0 or is past int64, and so rounds the large integers."""
    array, numbers = np.array(lists), np.array(lists, object)
    if array.dtype.kind == "f" and np.isfinite(array).all() and (array.astype(object) != numbers).any():
        for dtype in (np.int64, np.uint64):
            with suppress(OverflowError):
                if ((whole := numbers.astype(dtype)).astype(object) == numbers).all():
                    return whole
    return array


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a name stands twice")
    return dict(pairs)


_READERS: dict[str, Callable[[Path], dict[str, Array]]] = {
    ".json": _read_json,
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".pb": _read_onnx_tensor,
}
