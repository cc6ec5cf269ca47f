"""The folders and files that commands share, the lock on them, and what each stage left there."""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import msgspec
from filelock import FileLock, Timeout

from webgpu_compile.runtime.errors import BundleError

if TYPE_CHECKING:
    from .kernels.target import Target

Stage = Literal["import", "tune", "build", "export-params"]
RecordT = TypeVar("RecordT")
StrPath = str | os.PathLike[str]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workspace:
    output: Path
    work: Path
    database: Path
    target_name: str

    @classmethod
    def at(
        cls,
        output: StrPath,
        work: StrPath | None = None,
        database: StrPath = "tuning.jsonl",
        target: StrPath = "default",
    ) -> Workspace:
        # Only an absolute path has a name to add to when `output` is `.` or `..`.
        named = Path(output) if Path(output).name not in ("", "..") else Path(output).resolve()
        return cls(Path(output), Path(work or f"{named}.work"), Path(database), os.fspath(target))

    @property
    def target(self) -> Target:
        from .kernels.target import read_target

        return read_target(self.target_name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait until no other command uses either folder. The system frees the locks of a killed process."""
        with ExitStack() as held:
            for folder in sorted({self.output.resolve(), self.work.resolve()}):  # one order, so no deadlock
                if folder.exists() and not folder.is_dir():
                    raise BundleError("this is a file, not a folder", where=str(folder), remedy="name another folder")
                lock = FileLock(_lock_file(folder))
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    log.warning("waiting for another command to finish with %s", folder)
                    held.enter_context(lock.acquire())
            yield

    def touch(self, stage: Stage) -> None:
        """Tell Make that `stage` has succeeded."""
        self.work.mkdir(parents=True, exist_ok=True)
        (self.work / f"{stage}.done").touch()


def _lock_file(folder: Path) -> Path:
    """Locks lie outside the folders, since a bundle holds only what is deployed and may be read-only."""
    name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]
    return Path(tempfile.gettempdir(), f"webgpu-compile-{name}.lock")


def read_record(path: Path, kind: type[RecordT]) -> RecordT | None:
    """A record of the work folder, which is a cache: one that is absent or unreadable only means work to do again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind, dec_hook=lambda kind, text: kind(text))
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return None


def write_record(path: Path, record: object) -> None:
    """Replace `path` in one step, so that a kill leaves the old record or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_bytes(msgspec.json.encode(record, enc_hook=os.fspath))
    partial.replace(path)
