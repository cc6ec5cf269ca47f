"""Models named `hf://owner/repo[@revision]/path`, through huggingface_hub and its cache."""

from __future__ import annotations

import logging
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from webgpu_compile.runtime.errors import ModelError

from ..files import StrPath

if TYPE_CHECKING:
    from huggingface_hub import HfUri

log = logging.getLogger(__name__)


def is_on_hub(model: StrPath) -> bool:
    return str(model).startswith("hf:/")


def can_move(model: StrPath) -> bool:
    """Whether this is a branch or a tag on the hub, which may name another file tomorrow."""
    return is_on_hub(model) and not re.fullmatch("[0-9a-f]{40}", _parse(model).revision or "")


def locate_model(model: StrPath, held: Path | None = None) -> Path:
    """The model as a local file. One on the hub is downloaded first, with its external data.

    `held` is what the address gave before, if that and its data are still there.
    """
    if not is_on_hub(model):
        return Path(model)
    address = _parse(model)
    if not can_move(model):
        return held or _download(address, address.revision)
    try:
        commit = _current_commit(address)
    except _NoAnswerError as error:
        with suppress(ModelError):
            held = _download(address, address.revision, cached=True)
        if held is None:
            return _download(address, address.revision)  # the library tries for longer
        message = "%s may be out of date: the hub cannot be reached (%s), so commit %s from the cache is used"
        log.warning(message, model, error, _commit_of(address, held))
        return held
    if held and _commit_of(address, held) == commit:
        return held
    # Only a download by the branch's name leaves that name in the cache, for when there is no network. But the library
    # then falls back on an older commit without a word.
    _download_file(address, address.path_in_repo, address.revision)
    return _download(address, commit)


class _NoAnswerError(Exception):
    """The hub did not say where a branch is."""


def _parse(model: StrPath) -> HfUri:
    from huggingface_hub import parse_hf_uri

    where, remedy = str(model), "write hf://OWNER/REPO/FILE.onnx, or hf://OWNER/REPO@REVISION/FILE.onnx"
    try:
        address = parse_hf_uri(re.sub("^hf://?", "hf://", where))  # pathlib folds the slashes
    except ValueError as error:
        raise ModelError(f"this names no file: {_reason(error)}", where=where, remedy=remedy) from error
    if not (address.is_repo and address.path_in_repo):
        raise ModelError("this names no file of a repository", where=where, remedy=remedy)
    return address


def _current_commit(address: HfUri) -> str:
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

    url = hf_hub_url(address.id, address.path_in_repo, repo_type=address.type, revision=address.revision)
    try:
        commit = get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).commit_hash
    except (errors.RevisionNotFoundError, errors.EntryNotFoundError) as error:
        raise _failure(address, address.path_in_repo, error) from error
    except Exception as error:  # the library raises its own errors, its HTTP client's and the system's
        raise _NoAnswerError(_reason(error)) from error
    if commit is None:
        raise _NoAnswerError("something else answered in its place")
    return commit


def _download(address: HfUri, revision: str | None, *, cached: bool = False) -> Path:
    """The data comes from the model's own commit, though the branch may move meanwhile."""
    from .skeleton import external_files

    path = _download_file(address, address.path_in_repo, revision, cached=cached)
    for location in external_files(path):
        file = str(PurePosixPath(address.path_in_repo).parent / location)
        _download_file(address, file, _commit_of(address, path), cached=cached)
    return path


def _download_file(address: HfUri, file: str, revision: str | None, *, cached: bool = False) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        path = hf_hub_download(address.id, file, repo_type=address.type, revision=revision, local_files_only=cached)
    except Exception as error:
        raise _failure(address, file, error) from error
    return Path(path)


def _commit_of(address: HfUri, path: Path) -> str:
    """The cache keeps a file as snapshots/COMMIT/FILE."""
    return path.parts[-1 - len(PurePosixPath(address.path_in_repo).parts)]


def _failure(address: HfUri, file: str, error: Exception) -> ModelError:
    remedy = "check the name and the network; a private or gated model needs HF_TOKEN"
    return ModelError(f"cannot download {file!r}: {_reason(error)}", where=address.to_uri(), remedy=remedy)


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
