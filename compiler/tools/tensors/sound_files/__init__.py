"""The samples of a sound file: all of them, or an error.

Where a file and its header disagree, libsndfile reads the shorter of the two without a word. So each format's length is
checked here first.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from webgpu_compile.runtime.errors import InputError

from .chunks import check_aiff, checked_wav
from .lengths import LengthError, cut_off
from .mp3 import after_tags, checked_mp3
from .ogg import check_ogg

_BLOCK = 2**18  # samples
_UNKNOWN_LENGTH = 2**63 - 1


def rate_of(path: Path) -> int:
    with _opened(path) as file:
        return int(file.samplerate)


def decode(path: Path, content: bytes | None = None) -> tuple[NDArray[np.float64], int]:
    """[samples, channels], from -1 to 1, and the rate. With `content`, the path only names the file in errors."""
    with _opened(path, content) as file:
        blocks, left = [np.zeros((0, file.channels))], file.frames  # past a stated length, a tag would be decoded
        while left and len(block := file.read(min(left, _BLOCK), dtype="float64", always_2d=True)):
            blocks.append(block)
            left -= len(block)
        samples, rate = np.concatenate(blocks), file.samplerate
        if file.format == "FLAC" and len(samples) < file.frames < _UNKNOWN_LENGTH:
            raise cut_off(len(samples), file.frames, "samples")
    if not samples.size or not np.isfinite(samples).all():
        cause = "it holds NaN or infinity" if samples.size else "it has no samples"
        raise InputError(cause, where=str(path), remedy="record or save it again")
    return samples, rate


@contextmanager
def _opened(path: Path, content: bytes | None = None) -> Iterator[Any]:
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(_checked(path.read_bytes() if content is None else content))) as file:
            file.seekable = lambda: False  # or it seeks after each read, which fails in a FLAC file of unknown length
            try:
                yield file
            except soundfile.LibsndfileError as error:
                raise LengthError("it is cut off or damaged", remedy="copy or save it again") from error
    except LengthError as error:
        raise InputError(error.cause, where=str(path), remedy=error.remedy) from error
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}", where=str(path)) from error
    except soundfile.LibsndfileError as error:
        cause = f"it cannot be read as sound: {error.error_string.rstrip('.')}"
        raise InputError(cause, where=str(path), remedy="save it as WAV, with PCM or float samples") from error


def _checked(content: bytes) -> bytes:
    """The file as libsndfile needs it to read every sample."""
    sound = content[after_tags(content, 0) :]
    if sound[8:12] == b"WAVE":
        return checked_wav(sound)
    if sound[8:12] in (b"AIFF", b"AIFC"):
        check_aiff(sound)
    elif sound.startswith(b"OggS"):
        check_ogg(sound)
    elif sound.startswith((b"\xff", b"\0")):  # the latter is padding after a tag
        return checked_mp3(sound) or content
    elif not sound.startswith(b"fLaC"):
        return content
    return sound
