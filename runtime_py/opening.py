"""`load`: from a bundle's folder to a model, on a local adapter or in a browser."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .browsers import BROWSERS, load_in_browser
from .errors import InputError, listed
from .model import Model


def load(
    folder: str | os.PathLike[str],
    *,
    device: int | str | None = None,
    functions: Iterable[str] | None = None,
    memory_budget: float | None = None,
    browser: Mapping[str, Any] | None = None,
) -> Model:
    """Load the bundle in `folder` onto a GPU.

    `device` is an adapter's number or a part of its name. Only the weights of `functions` (by default, all) are loaded
    now; any other function is loaded when it first runs. The model holds at most `memory_budget` bytes on the GPU. With
    none, it spends at most 256 MB on speed.

    The devices "chromium" and "firefox" start a headless browser, and "browser" prints an address to open in any.
    `browser` has their options, such as `host` and `port`.
    """
    if device in BROWSERS:
        return load_in_browser(Path(folder), str(device), browser or {}, functions, memory_budget)
    if browser is not None:
        raise InputError("these options need a browser", where="browser", remedy=f"set device to {listed(BROWSERS)}")
    model = Model(Path(folder), None if device is None else str(device), memory_budget)
    try:
        every = [function.name for function in model.description.functions]
        model.load_function(every if functions is None else functions)
    except BaseException:
        model.close()
        raise
    return model
