"""Where the local server listens, and how a browser starts. The command line imports this before it needs either."""

from dataclasses import dataclass
from pathlib import Path

HEADLESS_BROWSERS = ("chromium", "firefox")
BROWSERS = ("browser", *HEADLESS_BROWSERS)


@dataclass(frozen=True)
class BrowserOptions:
    host: str = "127.0.0.1"
    port: int = 0  # any free one
    url_host: str | None = None  # the name that browsers reach the server by, if not `host`
    tls_cert: Path | None = None
    tls_key: Path | None = None
    flags: tuple[str, ...] = ()  # for a headless browser
