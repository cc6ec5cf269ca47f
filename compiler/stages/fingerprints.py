"""Tell cheaply whether a stage's inputs or outputs have changed."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import webgpu_compile.runtime
import webgpu_compile.runtime_js

FileState = tuple[int, ...]
FileStates = dict[str, FileState]


def digest(*parts: str | bytes) -> str:
    total = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        total.update(len(data).to_bytes(8, "little"))
        total.update(data)
    return total.hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def compiler_digest() -> str:
    """Changes with any source of the tool, so that an upgrade or an edit never meets an earlier version's results."""
    folders = [
        Path(__file__).parents[1],
        *map(Path, (*webgpu_compile.runtime.__path__, *webgpu_compile.runtime_js.__path__)),
    ]
    files = [path for folder in folders for path in sorted(folder.rglob("*.*")) if path.parent.name != "__pycache__"]
    return digest(*(path.read_bytes() for path in files if path.is_file()))


def file_state(path: Path) -> FileState:
    """Differs after any write. The change time catches a tool that restores the modification time, as `cp -p` does.

    The inode tells apart two files that were written in one tick of the clock, when a link turns from one to the other.
    """
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def file_states(folder: Path, names: Iterable[str]) -> FileStates:
    return {name: file_state(folder / name) for name in names if (folder / name).is_file()}


def are_unchanged(folder: Path, files: FileStates) -> bool:
    return file_states(folder, files) == files


@dataclass(frozen=True)
class WatchedFile:
    path: Path
    state: FileState
    sha256: str
    from_work: Path  # where it lies from the work folder, which finds it in a project that was copied or moved

    @classmethod
    def of(cls, path: Path, work: Path) -> WatchedFile:
        path, work = path.absolute(), work.resolve()
        from_work = Path(os.path.relpath(path, work)) if path.anchor == work.anchor else path
        return cls(path, file_state(path), file_digest(path), from_work)

    def is_unchanged(self) -> bool:
        return self._matches(self.path)

    def changed_copy(self, work: Path) -> Path | None:
        """The file, or the one in its place beside a moved work folder, if that is there and differs."""
        places = dict.fromkeys([(work / self.from_work).resolve(), self.path.resolve()])
        return next((path for path in places if path.exists() and not self._matches(path)), None)

    def _matches(self, path: Path) -> bool:
        """Reads the content only if the file has been touched since."""
        return path.is_file() and (file_state(path) == self.state or file_digest(path) == self.sha256)
