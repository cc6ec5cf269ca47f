"""Replaces a set of files in the output folder, so that a kill or a full disk at any moment loses nothing.

Everything is first written to a staging folder, and only then renamed into place. The last file is the manifest that
holds the others' hashes, so the runtimes refuse whatever an interruption among the renames leaves. A journal lists the
files that are ours while no manifest does.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from webgpu_compile.runtime.bundle import is_bundle_path
from webgpu_compile.runtime.errors import BundleError

_STAGING = ".webgpu-compile-staging"
_JOURNAL = ".webgpu-compile-pending-"


def publish(folder: Path, files: Iterable[tuple[str, bytes | bytearray | memoryview]], owned: Iterable[str]) -> None:
    """Write `files`, the manifest last, and remove the other files that an earlier call wrote, which are `owned`.

    The caller holds the folder's lock.
    """
    staging = folder / _STAGING
    try:
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        staged: dict[str, Path] = {}
        for path, content in files:
            staged[path] = staging / str(len(staged))
            staged[path].write_bytes(content)
        _replace(folder, staged, set(owned))
    except OSError as error:
        raise BundleError(
            f"the bundle cannot be written: {error.strerror}",
            where=str(folder),
            remedy="make room on the disk, or give another folder with -o",
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _replace(folder: Path, staged: dict[str, Path], owned: set[str]) -> None:
    journal = folder / (_JOURNAL + next(reversed(staged)))
    if journal.exists():
        owned |= set(journal.read_text(errors="replace").split())
    owned = set(filter(is_bundle_path, owned))
    for path, source in staged.items():
        target = folder / path
        if path not in owned and os.path.lexists(target) and not filecmp.cmp(source, target, shallow=False):
            raise BundleError(
                "this file is in the way, and no manifest here shows that webgpu-compile wrote it",
                where=str(target),
                remedy="move or delete it, or give another folder with -o",
            )

    draft = folder / _STAGING / "journal"
    draft.write_text("\n".join(sorted(owned | staged.keys())))
    for path in staged:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
    draft.replace(journal)
    for path, source in staged.items():
        source.replace(folder / path)
    for path in sorted(owned - staged.keys()):
        (folder / path).unlink(missing_ok=True)
        if "/" in path:
            with contextlib.suppress(OSError):  # it is not empty
                (folder / path).parent.rmdir()
    journal.unlink()
