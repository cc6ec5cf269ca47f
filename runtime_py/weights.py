"""Reads the weight manifest, and streams its shards into GPU buffers."""

import collections
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import wgpu

from . import bundle
from .bundle import Count, Description, Record
from .device import Device
from .errors import BundleError
from .files import read_checked, read_json_file

FORMAT = "webgpu-compile-weights"
VERSION = 1
MANIFEST_FILE = "ndarray-cache.json"
_REEXPORT = "run `webgpu-compile export-params`, or copy the whole bundle again"

# Checksums are the slow part, so shards are read ahead on threads, within this much memory.
_READ_AHEAD_BYTES = 128 << 20
_LEAST_STAGING_BYTES = 64 << 10

log = logging.getLogger(__name__)


class Piece(Record, frozen=True):
    dtype: str
    format: Literal["raw", "f32-to-bf16"]
    nbytes: Count
    byte_offset: Count
    tensor: str
    tensor_offset: Count


class Shard(Record, frozen=True):
    data_path: str
    nbytes: Count
    sha256: str
    records: tuple[Piece, ...]


class Metadata(bundle.Stamp, frozen=True):
    digest: str = ""
    stand_in: bool = False


class _Head(Record, frozen=True):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class Manifest(Record, frozen=True):
    metadata: Metadata
    records: tuple[Shard, ...]


def read_manifest(folder: Path, description: Description) -> Manifest:
    """The manifest, checked to hold exactly the weights that `description` needs."""
    sizes = {buffer.name: buffer.size for buffer in description.buffers if buffer.kind == "weight"}
    if not sizes:
        return Manifest(Metadata(), ())
    where = str(folder / MANIFEST_FILE)
    text = read_json_file(folder, MANIFEST_FILE, _REEXPORT)
    metadata = bundle.decode(text, _Head, where, _REEXPORT).metadata
    bundle.check_stamp(metadata, FORMAT, VERSION, where, _REEXPORT)
    if metadata.digest != description.weights_digest:
        raise BundleError(
            "these weights belong to another model than model.json does",
            where=where,
            remedy="run `webgpu-compile build export-params`, or copy the whole bundle again",
        )
    manifest = bundle.decode(text, Manifest, where, _REEXPORT)
    for shard in manifest.records:
        bundle.check_path(shard.data_path, where, _REEXPORT)
    if problem := next(_problems(manifest, sizes), None):
        raise BundleError(f"it is damaged: {problem}", where=where, remedy=_REEXPORT)
    return manifest


def warn_of_stand_ins(folder: Path, manifest: Manifest) -> None:
    if manifest.metadata.stand_in:
        log.warning("%s has stand-in weights, not the model's own", folder)


def upload_weights(
    folder: Path,
    manifest: Manifest,
    device: Device,
    targets: Mapping[str, wgpu.GPUBuffer],
    staging: int,
) -> None:
    """Fill `targets`, reading only the shards that hold a part of them.

    The driver stages each write in memory of its own until the GPU has taken it, so `staging` bytes go at a time.
    """
    staging = max(staging, _LEAST_STAGING_BYTES)
    shards = [shard for shard in manifest.records if any(piece.tensor in targets for piece in shard.records)]
    staged = 0
    for shard, data in _read_ahead(folder, shards):
        for piece in shard.records:
            if piece.tensor not in targets:
                continue
            for offset, chunk in _decoded_chunks(piece, data, staging // 4):
                if staged + chunk.nbytes > staging:
                    device.finish()
                    staged = 0
                device.write(targets[piece.tensor], chunk, offset)
                staged += chunk.nbytes


def _problems(manifest: Manifest, sizes: Mapping[str, int]) -> Iterator[str]:
    pieces = collections.defaultdict(list)
    for shard in manifest.records:
        end = 0
        for piece in sorted(shard.records, key=lambda piece: (piece.byte_offset, piece.nbytes)):
            if piece.byte_offset < end or piece.byte_offset + piece.nbytes > shard.nbytes:
                yield f"a record of {piece.tensor!r} overlaps another or lies outside its shard"
            if piece.byte_offset % 4 or piece.tensor_offset % 4:
                yield f"a record of {piece.tensor!r} is not aligned"
            if piece.format != "raw" and (piece.dtype != "float32" or piece.nbytes % 2):
                yield f"a record of {piece.tensor!r} is {piece.format}, but does not hold float32"
            end = piece.byte_offset + piece.nbytes
            pieces[piece.tensor].append((piece.tensor_offset, piece.nbytes * (1 if piece.format == "raw" else 2)))
    for name, size in sizes.items():
        end = 0
        for offset, length in sorted(pieces[name]):
            end = end + length if offset == end else -1
        if end != size:
            yield f"its records do not cover the {size:,} bytes of {name!r}"


def _read_ahead(folder: Path, shards: Sequence[Shard]) -> Iterator[tuple[Shard, bytes]]:
    pending: collections.deque[tuple[Shard, Future[bytes]]] = collections.deque()
    with ThreadPoolExecutor(4) as pool:
        for shard in shards:
            while pending and shard.nbytes + sum(earlier.nbytes for earlier, _ in pending) > _READ_AHEAD_BYTES:
                yield pending[0][0], pending.popleft()[1].result()
            arguments = (folder, shard.data_path, shard.sha256, _REEXPORT, shard.nbytes)
            pending.append((shard, pool.submit(read_checked, *arguments)))
        while pending:
            yield pending[0][0], pending.popleft()[1].result()


def _decoded_chunks(piece: Piece, shard: bytes, step: int) -> Iterator[tuple[int, np.ndarray]]:
    stored = np.frombuffer(shard, np.uint8, piece.nbytes, piece.byte_offset)
    for start in range(0, piece.nbytes, step):
        chunk = stored[start : start + step]
        if piece.format == "raw":
            yield piece.tensor_offset + start, chunk
        else:
            yield piece.tensor_offset + 2 * start, np.left_shift(chunk.view("<u2"), 16, dtype=np.uint32)
