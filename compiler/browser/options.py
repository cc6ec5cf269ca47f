"""Where the local server listens. The command line imports this before it needs the server itself."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class BrowserOptions:
    host: str = "127.0.0.1"
    port: int = 0  # any free one
    url_host: str | None = None  # the name that browsers reach the server by, if not `host`
    tls_cert: Path | None = None
    tls_key: Path | None = None
