"""Where the local server listens, and how a browser starts. The command line imports this before it needs either."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path


def _print_url(url: str) -> None:
    """Not logged, since nothing can go on without it, even under -q."""
    print(f"Open this page in the browser: {url}", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class BrowserOptions:
    host: str = "127.0.0.1"
    port: int = 0  # any free one
    url_host: str | None = None  # the name that browsers reach the server by, if not `host`
    tls_cert: Path | None = None
    tls_key: Path | None = None
    flags: tuple[str, ...] = ()  # for a headless browser
    web_peer: Path | None = None  # where npm installed onnxruntime-web, if it is to be timed
    show_url: Callable[[str], object] = _print_url  # of the page that a visitor must open
    lifetime: ExitStack | None = None  # keeps the tab after its device is closed, to show how the whole command ends
