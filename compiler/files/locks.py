"""Locks between commands. The system frees those of a killed process."""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)


def lock_on(path: Path) -> AbstractContextManager[None]:
    """A lock that lies elsewhere, for what is deployed or committed, and may be read-only."""
    home = os.path.expanduser("~")  # noqa: PTH111 (Path.home() fails where there is none)
    name = hashlib.sha256(repr((path.resolve(), home)).encode()).hexdigest()[:32]
    return holding(Path(tempfile.gettempdir(), f"webgpu-compile-{name}.lock"), path)


@contextmanager
def holding(lock_file: Path, subject: Path) -> Iterator[None]:
    lock = FileLock(lock_file)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        log.warning("waiting for another command to finish with %s", subject)
        held = lock.acquire()
    with held:
        yield
