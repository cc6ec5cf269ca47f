"""`export-params`: evaluate each parameter's recipe, one at a time, into shards in the format of TVM's weight cache."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from webgpu_compile.runtime.errors import ModelError

from ..ir import bits, recipes
from ..ir.parameter_sizes import parameter_bytes, stored_bytes, weights_digest
from ..ir.program import STORAGE_BITS, Parameter
from ..ir.recipes import Array
from ..options import Encoding
from ..sources.stored import Sources, reader
from .encoding import DoesNotFitError, narrow, to_bfloat16
from .publish import publish

MANIFESTS = ("tensor-cache.json", "ndarray-cache.json")  # the runtimes read the last, so it is written last
FORMAT = "webgpu-compile-weights"
_ALIGNMENT = 16


@dataclass(frozen=True)
class ExportReport:
    tensors: int
    shards: int
    bytes: int  # of all shards


@dataclass
class _Shard:
    content: bytearray = field(default_factory=bytearray)
    records: list[dict[str, Any]] = field(default_factory=list)

    @property
    def next_offset(self) -> int:
        return len(self.content) + -len(self.content) % _ALIGNMENT

    def add(self, record: dict[str, Any], data: Array) -> None:
        offset = self.next_offset
        self.records.append({**record, "nbytes": data.size, "byteOffset": offset})
        self.content += bytes(offset - len(self.content))
        self.content += data.data


def export_params(
    parameters: Mapping[str, Parameter],
    sources: Sources,
    output: Path,
    *,
    encoding: Encoding = "raw",
    shard_mb: int = 16,
    stand_ins: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> ExportReport:
    """Write the shards and both manifests into `output`, in place of any earlier ones."""
    if shard_mb < 1:
        raise ValueError(f"shard_mb must be at least 1, not {shard_mb}")
    listed: list[dict[str, Any]] = []

    def files() -> Iterator[tuple[str, bytes]]:
        arrays = _evaluated(parameters, sources, stand_ins, progress)
        for shard in _shards(_records(arrays, encoding, shard_mb << 20), shard_mb << 20):
            name, content = f"params_shard_{len(listed)}.bin", bytes(shard.content)
            listed.append(_shard_entry(name, content, shard.records))
            yield name, content
        metadata = {"format": FORMAT, "version": 1, "digest": weights_digest(parameters), "standIn": stand_ins}
        manifest = json.dumps({"metadata": metadata, "records": listed}, separators=(",", ":")).encode()
        yield from ((name, manifest) for name in MANIFESTS)

    publish(output, files(), _owned_files(output))
    return ExportReport(len(parameters), len(listed), sum(shard["nbytes"] for shard in listed))


def _evaluated(
    parameters: Mapping[str, Parameter], sources: Sources, stand_ins: bool, progress: Callable[[int, int], None] | None
) -> Iterator[tuple[str, Array]]:
    read = reader(sources, stand_ins)
    done, total = 0, stored_bytes(parameters)
    for name, parameter in parameters.items():
        try:
            yield name, narrow(recipes.evaluate(parameter.recipe, read), parameter.storage)
        except DoesNotFitError as error:
            parts = recipes.ingredients([parameter.recipe])
            origins = [repr(sources[str(part.attrs[0])].name) for part in parts if part.op == "source"]
            where = f"weight {', '.join(origins)}" if origins else f"a constant of shape {list(parameter.recipe.shape)}"
            narrowed = STORAGE_BITS[parameter.storage] < 32
            remedy = (
                "import without --precision and --quantize" if narrowed else "WebGPU has no 64-bit types: rescale it"
            )
            raise ModelError(str(error), where=where, remedy=remedy) from error
        done += parameter_bytes(parameter)
        if progress:
            progress(done, total)


def _records(
    arrays: Iterable[tuple[str, Array]], encoding: Encoding, shard_bytes: int
) -> Iterator[tuple[dict[str, Any], Array]]:
    """Each record with its bytes. A tensor larger than a shard is cut into flat pieces."""
    for name, array in arrays:
        halved = encoding == "f32-to-bf16" and array.dtype.name == "float32"
        data = bits.to_bytes(to_bfloat16(array) if halved else array)
        if array.dtype.name in ("int4", "uint4"):  # TVM's readers know no 4-bit types
            array = data
        growth = 2 if halved else 1
        is_whole = data.size <= shard_bytes
        for number, start in enumerate(range(0, data.size, shard_bytes)):
            piece = data[start : start + shard_bytes]
            record = {
                "name": name if is_whole else f"{name}.{number}",
                "shape": array.shape if is_whole else [piece.size * growth // array.itemsize],
                "dtype": array.dtype.name,
                "format": "f32-to-bf16" if halved else "raw",
                "tensor": name,
                "tensorOffset": start * growth,
            }
            yield record, piece


def _shards(records: Iterable[tuple[dict[str, Any], Array]], shard_bytes: int) -> Iterator[_Shard]:
    shard = _Shard()
    for record, data in records:
        if shard.next_offset + data.size > shard_bytes:
            yield shard
            shard = _Shard()
        shard.add(record, data)
    if shard.records:
        yield shard


def _shard_entry(name: str, content: bytes, records: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "dataPath": name,
        "format": "raw-shard",
        "nbytes": len(content),
        "md5sum": hashlib.md5(content, usedforsecurity=False).hexdigest(),
        "sha256": hashlib.sha256(content).hexdigest(),
        "records": records,
    }


def _owned_files(output: Path) -> set[str]:
    """What an earlier export wrote here. Either manifest will do, so that a damaged one can be replaced."""
    owned: set[str] = set()
    for name in MANIFESTS:
        try:
            manifest = json.loads((output / name).read_bytes())
            if manifest["metadata"]["format"] == FORMAT:
                owned |= {*MANIFESTS, *(f"params_shard_{number}.bin" for number in range(len(manifest["records"])))}
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            continue
    return owned
