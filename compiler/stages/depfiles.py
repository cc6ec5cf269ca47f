"""The files that a stage depends on, as rules for Make."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

# Make has no way to write these: a control character, a backslash, or what it takes for a home folder, a member of an
# archive, a group of targets or a directive.
_UNSPEAKABLE = re.compile(r"[\x00-\x1f\\]|^~|[) &]$|^define$")


def rules(stamp: Path, files: Iterable[Path], *, always: bool = False) -> bytes:
    """`stamp` is out of date when one of `files` is newer or gone, or else `always`.

    A name that Make cannot spell also means always: the stage then finds out for itself whether it has work to do.
    """
    names = list(dict.fromkeys(map(_from_here, files)))
    spoken = [name for name in names if not _UNSPEAKABLE.search(name)]
    target = _escaped(stamp.as_posix(), target=True)
    lines = [" \\\n  ".join([f"{target}:", *map(_escaped, spoken)])]
    if always or spoken != names:
        spoken.append(stamp.with_suffix(".always").as_posix())  # never written
        lines.append(f"{target}: {_escaped(spoken[-1])}")
    # With a rule of its own, a file that is gone makes the stage run, where Make would stop.
    lines += [f"{_escaped(name, target=True)}:" for name in spoken]
    return os.fsencode("\n".join([*lines, ""]))


def _from_here(path: Path) -> str:
    """Relative where it can be, so that the rules hold in a copy of the project."""
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()


def _escaped(name: str, *, target: bool = False) -> str:
    special = r"[ #:*?\[%]" if target else r"[ #:*?\[|]"
    name = re.sub(special, r"\\\g<0>", name.replace("$", "$$"))
    # Make looks for these two before it expands a line, and for the semicolon afterwards too.
    return name.replace("=", "$(strip =)").replace(";", "$(strip \\;)")
