"""The tuning database: JSON Lines, a trial a line, in any order. docs/tuning.md is the specification."""

from __future__ import annotations

import codecs
import logging
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import msgspec

from webgpu_compile.runtime.errors import BundleError

from ..files import replace_file
from ..files.locks import lock_on

VERSION = 1
LARGEST_FILE_BYTES = 256 << 20
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UTF16_LINE = re.compile(rb'(?:\xff\xfe)?\{\0"\0v\0(?:[^\n]{2}){0,4096}\n\0')
_RECORD_START = b'{"version"'
_OTHER_FILE = "name another file with --db"

Choice: TypeAlias = tuple[str, tuple[tuple[str, int], ...]]  # a family, and its knobs in the order of their names
Decision: TypeAlias = Literal["kept", "dropped"]
Size: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]

log = logging.getLogger(__name__)


class Record(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    version: int
    workload: str
    label: str = ""
    at: dict[str, Size] = {}
    device: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9-]{0,100}/[a-z0-9-]{0,200}\Z")]
    family: str
    family_version: int
    knobs: dict[str, int]
    status: Literal["screened", "confirmed", "wrong", "failed"]
    microseconds: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    run: Decision | None = None  # what a run of the whole model made of it

    @property
    def choice(self) -> Choice:
        return self.family, tuple(sorted(self.knobs.items()))


class _Stamp(msgspec.Struct):
    version: int


_decoder = msgspec.json.Decoder(Record)


def read_database(path: Path) -> list[Record]:
    """The records that can be read. No file means none."""
    if not path.exists():
        return []
    with lock_on(path):
        return _records(path, _content(path))


@contextmanager
def open_database(path: Path) -> Iterator[tuple[list[Record], Callable[[Record], None]]]:
    """The records so far, and a function that adds one to the file at once. Other commands wait meanwhile."""
    with lock_on(path):
        content = _content(path) if path.exists() else b""
        records = _records(path, content)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content.startswith(_UTF16_MARKS):
            content = _in_utf8(content)
            replace_file(path.resolve(), content)
        with path.open("ab") as file:
            if content and not content.endswith(b"\n"):  # a cut-off line must not swallow the next
                file.write(b"\n")

            def append(record: Record) -> None:
                file.write(msgspec.json.encode(record) + b"\n")
                file.flush()

            yield records, append


def rank(records: Iterable[Record]) -> list[tuple[Choice, float]]:
    """The sound choices of one task on one device, best first, with their times in microseconds.

    Those that a run of the model kept come first, and those that it dropped are out. Then come those that were measured
    again, so that one lucky measurement decides nothing.
    """
    records = list(records)
    times: dict[str, dict[Choice, list[float]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        times[record.status][record.choice].append(record.microseconds)
    unsound = times["wrong"].keys() | times["failed"].keys()
    ranking: dict[Choice, float] = {}
    for status in ("confirmed", "screened"):
        medians = {choice: statistics.median(each) for choice, each in times[status].items() if choice not in unsound}
        for choice in sorted(medians, key=lambda choice: (medians[choice], repr(choice))):
            ranking.setdefault(choice, medians[choice])
    kept, dropped = ({each.choice for each in records if each.run == decision} for decision in ("kept", "dropped"))
    left = [entry for entry in ranking.items() if entry[0] in kept or entry[0] not in dropped]
    return sorted(left, key=lambda entry: entry[0] not in kept)


def warn_of_skipped(path: Path, reasons: Counter[str]) -> None:
    for reason, count in sorted(reasons.items()):
        log.warning("%s: passed over %d record%s: %s", path, count, "" if count == 1 else "s", reason)


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise BundleError("the tuning database must be a file", where=str(path), remedy=_OTHER_FILE)
    if path.stat().st_size > LARGEST_FILE_BYTES:
        cause = f"it is larger than the limit of {LARGEST_FILE_BYTES >> 20} MiB for a tuning database"
        raise BundleError(cause, where=str(path), remedy=_OTHER_FILE)
    return path.read_bytes()


def _records(path: Path, content: bytes) -> list[Record]:
    records, newer, damaged = [], 0, []
    content = _in_utf8(content)
    for number, line in enumerate(content.splitlines(), 1):
        if not line.strip():
            continue
        record = _decode(line)
        if record is None:
            damaged.append(number)
            record = _decode(line[max(line.rfind(_RECORD_START), 0) :])  # `cat` joins a cut-off line to a whole one
        if isinstance(record, Record):
            records.append(record)
        elif record is not None:
            newer += 1
    if damaged and not (records or newer or _RECORD_START.startswith(content.strip()[: len(_RECORD_START)])):
        raise BundleError("this is not a tuning database", where=str(path), remedy=_OTHER_FILE)
    if damaged:
        more = f" and {len(damaged) - 1} more" if damaged[1:] else ""
        log.warning("%s: passed over line %d%s: cut off or damaged", path, damaged[0], more)
    warn_of_skipped(path, +Counter({f"their format is newer than version {VERSION}; upgrade webgpu-compile": newer}))
    return records


def _in_utf8(content: bytes) -> bytes:
    """PowerShell's `>` writes UTF-16, and its `>>` adds lines of UTF-16 to any file."""
    if content.startswith(_UTF16_MARKS) and _RECORD_START not in content:
        content = content.decode("utf-16", "replace").encode()
    content = _UTF16_LINE.sub(lambda line: line[0].decode("utf-16-le", "replace").encode(), content)
    return content.replace(codecs.BOM_UTF8, b"")


def _decode(line: bytes) -> Record | _Stamp | None:
    """A record, or only the stamp of one in a newer format."""
    try:
        stamp = msgspec.json.decode(line, type=_Stamp)
        return stamp if stamp.version > VERSION else _decoder.decode(line) if stamp.version == VERSION else None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
