"""Files as every layer needs them: locks, text, and writing whole or not at all."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]


def replace_file(path: Path, content: bytes) -> None:
    """In one step, so that a kill leaves the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)
