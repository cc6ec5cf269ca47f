"""Weights that come apart from their model (`--params`): an .npz file, or a folder in TVM's cache format."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from webgpu_compile.runtime.errors import ModelError

from ..files.text import read_text
from ..ir import bits, recipes
from ..ir.recipes import Array, Recipe
from .input_files import data_file
from .stored import NPZ_ERRORS, Place, Sources, describe, is_inline

_Count = Annotated[int, msgspec.Meta(ge=0)]
_MANIFESTS = ("tensor-cache.json", "ndarray-cache.json")
_REMEDY = "give an .npz file of numeric arrays, or a folder with ndarray-cache.json"


class _Record(msgspec.Struct, rename="camel"):
    name: str
    shape: tuple[_Count, ...]
    dtype: Literal[
        "float16", "bfloat16", "float32", "float64", "bool",
        "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    ]  # fmt: skip
    format: Literal["raw", "f32-to-bf16"]
    nbytes: _Count
    byte_offset: _Count


class _Shard(msgspec.Struct, rename="camel"):
    data_path: str
    records: list[_Record]


class _Manifest(msgspec.Struct):
    records: list[_Shard]


def open_params(path: Path) -> tuple[dict[str, Recipe], Sources]:
    """A recipe for each weight, by name, and the sources that they need."""
    found: dict[str, Recipe] = {}
    sources: Sources = {}
    try:
        for name, array, place in _cache_arrays(path) if path.is_dir() else _npz_arrays(path):
            if is_inline(array):
                found[name] = recipes.constant(array)
            else:
                source = describe(name, array, place)
                sources[source.content_hash], found[name] = source, source.recipe
    except NPZ_ERRORS as error:
        raise _unreadable(path, error) from error
    return found, sources


def param_files(path: Path) -> list[Path]:
    """The files that `open_params` reads, or would if they were there."""
    if not path.is_dir():
        return [path]
    try:
        manifest, shards = _read_manifest(path)
    except NPZ_ERRORS as error:
        raise _unreadable(path, error) from error
    return [*(path / name for name in _MANIFESTS), *(data_file(manifest, shard.data_path, 0) for shard in shards)]


def _unreadable(path: Path, error: BaseException) -> ModelError:
    return ModelError(f"its weights cannot be read: {error}", where=str(path), remedy=_REMEDY)


def _npz_arrays(path: Path) -> Iterator[tuple[str, Array, Place]]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        for name in archive.files:
            array = archive[name]
            if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
                raise ValueError(f"{name!r} is not a numeric array")
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
            yield name, array, Place(str(path.absolute()), array.dtype.name, member=name)


def _read_manifest(folder: Path) -> tuple[Path, list[_Shard]]:
    manifest = next((folder / name for name in _MANIFESTS if (folder / name).is_file()), None)
    if manifest is None:
        raise ValueError("the folder has no ndarray-cache.json or tensor-cache.json")
    return manifest, msgspec.json.decode(read_text(manifest), type=_Manifest).records


def _cache_arrays(folder: Path) -> Iterator[tuple[str, Array, Place]]:
    manifest, shards = _read_manifest(folder)
    for shard in shards:
        for record in shard.records:
            # TVM's writer tags every record so, but encodes only those of float32.
            stored = "bfloat16" if (record.format, record.dtype) == ("f32-to-bf16", "float32") else record.dtype
            if record.nbytes != bits.byte_count(record.shape, stored) or math.prod(record.shape) > recipes.MAX_ELEMENTS:
                raise ValueError(f"{record.name!r} has {record.nbytes} bytes for the shape {list(record.shape)}")
            path = data_file(manifest, shard.data_path, record.byte_offset + record.nbytes)
            place = Place(str(path), stored, record.byte_offset)
            yield record.name, place.read(record.shape).astype(record.dtype, copy=False), place
