"""Checks on the files that a user names, or that a model or manifest names for them."""

from __future__ import annotations

from pathlib import Path, PureWindowsPath

from webgpu_compile.runtime.errors import ModelError

_EXPORT = "export the model to ONNX first, for instance with torch.onnx.export or optimum-cli"
_MOST_LINKS = 40  # as Linux follows
_LFS_START = b"version https://git-lfs"
_LFS_REMEDY = "fetch the file itself with `git lfs pull`"
# What else people pass for a model: its first bytes, what it is, and what to do.
_MISTAKES: list[tuple[bytes | tuple[bytes, ...], str, str]] = [
    (_LFS_START, "a Git LFS pointer", _LFS_REMEDY),
    (b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", _EXPORT),
    ((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), "a pickle, such as a PyTorch checkpoint", _EXPORT),
    (b"\xff\xfe", "UTF-16 text, as PowerShell's `>` makes of any file", "download it again, with `curl -o` for one"),
    (b"GGUF", "a GGUF file", _EXPORT),
    (b"\x89HDF", "an HDF5 file, such as a Keras model", _EXPORT),
    (b"\x93NUMPY", "a numpy array", "name the .onnx file"),
    (b"\x1f\x8b", "a gzip archive", "unpack it, and name the .onnx file inside"),
    ((b"<!DOCTYPE", b"<!doctype", b"<html"), "a web page", "download the file itself, not the page that shows it"),
]


def check_model_file(path: Path) -> None:
    """Refuse what is plainly not an ONNX file, and say what it is."""
    where = str(path)
    if not path.is_file():
        cause = "this is a folder, not a file" if path.is_dir() else "there is no such file"
        raise ModelError(cause, where=where, remedy="name an .onnx file")
    head = _head(path)
    if not head:
        raise ModelError("the file is empty", where=where, remedy="download or export the model again")
    if head[4:10] == b'\0\0\0\0{"':
        raise ModelError("this is a safetensors file, which holds weights but no graph", where=where, remedy=_EXPORT)
    for start, kind, remedy in _MISTAKES:
        if head.startswith(start):
            raise ModelError(f"this is {kind}, not an ONNX model", where=where, remedy=remedy)


def confined(named_in: Path, location: str) -> str:
    """`location`, if as it is written it stays in the folder of the model or manifest that names it."""
    written = PureWindowsPath(location)  # splits at both kinds of slash
    if "\0" in location or written.anchor or ".." in written.parts:
        raise _outside(named_in, location)
    return location


def data_file(named_in: Path, location: str, end: int) -> Path:
    """The file of at least `end` bytes that a model or manifest calls `location`, which must lie in its folder."""
    where = str(named_in)
    path = named_in.absolute().parent / confined(named_in, location)
    # In a Hugging Face cache, a model and its data are both links into one other folder.
    folders = (named_in.parent.resolve(), _home(named_in).parent)
    try:
        if not any(_home(path).is_relative_to(folder) for folder in folders):
            raise _outside(named_in, location)
        found = path.is_file()
    except (OSError, RuntimeError):  # a name that is too long, or a loop of links
        found = False
    if not found:
        cause = f"its external data file {location!r} is missing"
        raise ModelError(cause, where=where, remedy="put that file in the same folder")
    if _head(path).startswith(_LFS_START):
        raise ModelError(f"its data file {location!r} is a Git LFS pointer", where=where, remedy=_LFS_REMEDY)
    if (size := path.stat().st_size) < end:
        cause = f"its data file {location!r} is cut off: it has {size:,} bytes of at least {end:,}"
        raise ModelError(cause, where=where, remedy="download or export it again")
    return path


def _home(path: Path) -> Path:
    """Where the links from `path` end, but for the last step of a Hugging Face cache.

    There CACHE/REPO/blobs/NAME may be a link to CACHE/blobs/xx/HASH, which all repositories share.
    """
    end = path.resolve()
    if end.parent.parent.name == "blobs" and end.parent.name == end.name[:2]:
        for _ in range(_MOST_LINKS):
            if not path.is_symlink():
                break
            link = path.parent.resolve() / path.name
            if link.parent.name == "blobs" and link.parent.parent.parent == end.parents[2]:
                return link
            path = link.parent / link.readlink()
    return end


def _outside(named_in: Path, location: str) -> ModelError:
    cause = f"it names the data file {location!r}, which lies outside its folder"
    return ModelError(cause, where=str(named_in), remedy="keep the data in the same folder, under a relative name")


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError as error:
        raise ModelError(f"it cannot be read: {error.strerror}", where=str(path)) from error
