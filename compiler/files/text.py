"""Text files as people's tools save them."""

from __future__ import annotations

import json
from pathlib import Path


def read_text(path: Path) -> str:
    """JSON text in UTF-8, UTF-16 or UTF-32, with or without a byte order mark. PowerShell's `>` writes UTF-16."""
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content))
