"""Models named `hf://owner/repo[@revision]/path`, through huggingface_hub and its cache."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath

from webgpu_compile.runtime.errors import ModelError

from .workspace import StrPath

# pathlib folds the two slashes into one.
_ADDRESS = re.compile(r"hf://?(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")


def is_on_hub(model: StrPath) -> bool:
    return str(model).startswith("hf:/")


def locate_model(model: StrPath) -> Path:
    """The model as a local file. One on the hub is downloaded first, with its external data."""
    if not is_on_hub(model):
        return Path(model)
    name = str(model)
    address = _ADDRESS.fullmatch(name)
    if address is None:
        raise ModelError("this names no file", where=name, remedy="write hf://OWNER/REPO/FILE.onnx")
    path = _download(name, address["repo"], address["revision"], address["file"])
    for location in _data_locations(path):
        _download(name, address["repo"], address["revision"], str(PurePosixPath(address["file"]).parent / location))
    return path


def _download(where: str, repo: str, revision: str | None, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, file, revision=revision))
    except Exception as error:  # the library raises its own errors, its HTTP client's and the system's
        reason = " ".join(str(error).split())[:300]
        remedy = "check the name and the network; a private or gated model needs HF_TOKEN"
        raise ModelError(f"cannot download {file!r}: {reason}", where=where, remedy=remedy) from error


def _data_locations(path: Path) -> list[str]:
    from .params.sources import external_files

    return [location for location in external_files(path) if ".." not in PurePosixPath(location).parts]
