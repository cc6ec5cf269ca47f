"""A bundle's files, checked against their hashes."""

import hashlib
from pathlib import Path

from .errors import BundleError

_MAX_JSON_BYTES = 256 << 20


def read_json_file(folder: Path, path: str, remedy: str) -> bytes:
    return _read(folder / path, _MAX_JSON_BYTES, remedy)


def read_checked(folder: Path, path: str, sha256: str, remedy: str, size: int | None = None) -> bytes:
    data = _read(folder / path, _MAX_JSON_BYTES if size is None else size, remedy)
    if size is not None and len(data) != size:
        cause = f"it is cut off or from another build: it has {len(data):,} bytes, not {size:,}"
        raise BundleError(cause, where=str(folder / path), remedy=remedy)
    if hashlib.sha256(data).hexdigest() != sha256:
        cause = "it is damaged or from another build: its checksum does not match"
        raise BundleError(cause, where=str(folder / path), remedy=remedy)
    return data


def _read(path: Path, limit: int, remedy: str) -> bytes:
    try:
        if not path.is_file():
            raise BundleError("the file is missing", where=str(path), remedy=remedy)
        if (size := path.stat().st_size) > limit:
            cause = f"it is damaged or from another build: it has {size:,} bytes, more than {limit:,}"
            raise BundleError(cause, where=str(path), remedy=remedy)
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"it cannot be read: {error.strerror}", where=str(path), remedy=remedy) from error
