"""Whether a WAV or an AIFF file has the samples that its header counts. Both are lists of chunks."""

from __future__ import annotations

import re
from typing import Literal

from .lengths import LengthError, cut_off

_UNKNOWN_LENGTH = 0x7FFF_0000  # a program that writes to a pipe promises about 2 or 4 GiB, or nothing
_UNKNOWN_AIFF_LENGTH = 0x7EFF_0000  # SoX promises the whole samples that fit in 0x7F00_0000 bytes
_MOST_UNEXPLAINED = 1024  # bytes after the samples
_TAGS = (b"ID3", b"TAG", b"APETAGEX")  # which music players append, outside any chunk


def check_aiff(aiff: bytes) -> None:
    chunk = _find(aiff, b"SSND", "big")
    start = chunk + 16  # after an offset and a block size
    had, stated = len(aiff) - start, int.from_bytes(aiff[chunk + 4 : chunk + 8]) - 8
    if 0 <= had < stated < _UNKNOWN_AIFF_LENGTH:
        raise cut_off(had, stated, "bytes of samples")


def checked_wav(wav: bytes) -> bytes:
    """The file as libsndfile needs it to read every sample."""
    order: Literal["big", "little"] = "big" if wav.startswith(b"RIFX") else "little"

    def size_at(chunk: int) -> int:
        return int.from_bytes(wav[chunk + 4 : chunk + 8], order)

    def is_chunk(at: int) -> bool:
        return bool(re.fullmatch(rb"[ -~]{4}", wav[at : at + 4])) and at + 8 + size_at(at) <= len(wav)

    at = _find(wav, b"data", order)
    start = at + 8
    if start > len(wav):
        return wav
    stated = int.from_bytes(wav[28:36], order) if wav[12:16] == b"ds64" else size_at(at)
    had, end = len(wav) - start, start + stated
    if had < stated < _UNKNOWN_LENGTH:
        raise cut_off(had, stated, "bytes of samples")
    if any(is_chunk(after) or wav.startswith(_TAGS, after) for after in (end, end + stated % 2)):
        return wav
    if not size_at(at):
        sizes = [min(size, 2**32 - 1).to_bytes(4, order) for size in (len(wav) - 8, had)]
        return wav[:4] + sizes[0] + wav[8 : at + 4] + sizes[1] + wav[start:]
    if len(wav[end:].rstrip(b"\0")) > _MOST_UNEXPLAINED:
        cause = f"its header counts only {stated:,} of its {had:,} bytes of samples, as when a recording is interrupted"
        raise LengthError(cause, remedy="mend it with `ffmpeg -ignore_length 1 -i FILE NEW.wav`")
    return wav


def _find(content: bytes, name: bytes, order: Literal["big", "little"]) -> int:
    """Where that chunk starts, or a place past the end."""
    at = 12
    while at < len(content) and content[at : at + 4] != name:
        size = int.from_bytes(content[at + 4 : at + 8], order)
        at += 8 + size + size % 2
    return at
