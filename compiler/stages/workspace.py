"""The folders and files that commands share, the lock on them, and what each stage left there."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import msgspec

from webgpu_compile.runtime.errors import BundleError

from ..files import StrPath, replace_file
from ..files.locks import holding, lock_on
from . import depfiles

if TYPE_CHECKING:
    from ..target import Target

Stage = Literal["import", "tune", "build", "export-params"]
RecordT = TypeVar("RecordT")
SCRATCH = "reference.tmp"  # in the work folder
MARKER = "webgpu-compile.work"  # shows that the names below are the tool's own in this folder
REPLACED = ("import.json", "build.json", "export-params.json", "import.d", "build.d", "export-params.d", SCRATCH)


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
        from ..target import read_target

        return read_target(self.target_name)

    @property
    def target_files(self) -> list[Path]:
        """The file that names the target, if one does."""
        return [] if self.target_name in ("default", "desktop") else [Path(self.target_name)]

    @contextmanager
    def locked(self, *, writing: bool = True) -> Iterator[None]:
        """Wait until no other command uses the folders. The system frees the locks of a killed process."""
        for folder in (self.output, self.work):
            if folder.exists() and not folder.is_dir():
                raise BundleError("this is a file, not a folder", where=str(folder), remedy="name another folder")
        with lock_on(self.output), holding(self.work / "work.lock", self.work) if writing else nullcontext():
            if writing:
                self._claim_work_folder()
            yield

    def _claim_work_folder(self) -> None:
        taken = [path for name in REPLACED if (path := self.work / name).exists()]
        if taken and not (self.work / MARKER).exists():
            cause = "the work folder needs this name, and the tool did not write the file"
            raise BundleError(cause, where=str(taken[0]), remedy="name another folder with --work-dir")
        (self.work / MARKER).touch()

    def touch(self, stage: Stage, files: Iterable[Path] | None = None, *, always: bool = False) -> None:
        """Tell Make that `stage` has succeeded, and to run it again when one of `files` changes, or else `always`."""
        self.work.mkdir(parents=True, exist_ok=True)
        stamp = self.work / f"{stage}.done"
        if files is not None:
            replace_file(stamp.with_suffix(".d"), depfiles.rules(stamp, files, always=always))
        stamp.touch()


def read_record(path: Path, kind: type[RecordT]) -> RecordT | None:
    """A record of the work folder, which is a cache: one that is absent or unreadable only means work to do again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind, dec_hook=lambda kind, text: kind(text))
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return None


def write_record(path: Path, record: object) -> None:
    replace_file(path, msgspec.json.encode(record, enc_hook=os.fspath))
