"""Load a bundle on the device that the user named: a local adapter or a browser."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from .browser import BROWSERS, BrowserOptions, open_browser

Loader = Callable[[Path], AbstractContextManager[Any]]

log = logging.getLogger(__name__)


@contextmanager
def open_device(device: str | None, browser: BrowserOptions) -> Iterator[Loader]:
    """Gives a function that loads a bundle's folder for the length of a `with` block."""
    if device in BROWSERS:
        with open_browser(device, browser) as page:
            yield lambda folder: closing(page.load(folder))
    else:
        from webgpu_compile.runtime import load

        yield lambda folder: closing(load(folder, device=device))


def announce(adapter: Any) -> None:
    if adapter.is_software:
        log.warning(
            "using %s, a software adapter: its answers hold, but its timings say nothing of a GPU", adapter.name
        )
    else:
        log.info("using %s", adapter.name)
