"""Whether an MP3 file has the frames that it counts, which most encoders do in a silent first frame."""

from __future__ import annotations

from collections.abc import Iterator

from .lengths import LengthError, cut_off

# Layer III, by the header's codes. Version 3 is MPEG-1, 2 is MPEG-2 and 0 is MPEG-2.5.
_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_KILOBITS_AT_LOW_RATES = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_HAS_FRAMES, _HAS_BYTES = 1, 2  # Xing's flags
_MOST_UNCOUNTED = 2  # frames


def after_tags(content: bytes, at: int) -> int:
    """Past any ID3 tags at that place. Their size has seven bits a byte."""
    while content.startswith(b"ID3", at):
        at += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(content[at + 6 : at + 10])))
    return at


def checked_mp3(mp3: bytes) -> bytes | None:
    """The file as libsndfile needs it to read every frame, if that differs."""
    frames = list(_frames(mp3))
    if not frames:
        return None
    stated_frames, stated_bytes = _stated(frames[0]) or (None, 0)
    if stated_frames:
        had = len(frames) - 1
        # Some encoders count the first frame too.
        if stated_frames - had > (0 if stated_bytes > len(mp3) else 1):
            raise cut_off(had, stated_frames, "frames")
        if had > stated_frames + _MOST_UNCOUNTED:
            cause = f"its header counts only {stated_frames:,} of its {had:,} frames, as when files are joined"
            raise LengthError(cause, remedy="mend it with `ffmpeg -i FILE NEW.wav`")
        return None
    # With no count, as from a pipe, the decoder takes every frame to be as large as the first, and may stop early.
    if stated_frames is None and len(frames[0]) * len(frames) <= len(mp3):
        return None
    sound = frames if stated_frames is None else frames[1:]
    return _counting_frame(frames[0], len(sound)) + b"".join(sound)


def _frames(mp3: bytes) -> Iterator[bytes]:
    """The whole ones. After anything else, only a header that leads to another is believed."""
    at, is_in_step = 0, True
    while at >= 0:
        at = after_tags(mp3, at)
        end = at + _frame_bytes(mp3[at : at + 4])
        is_in_step = at < end <= len(mp3) and (is_in_step or _is_followed(mp3, at, end))
        if is_in_step:
            yield mp3[at:end]
        at = end if is_in_step else mp3.find(b"\xff", at + 1)


def _is_followed(mp3: bytes, at: int, end: int) -> bool:
    return mp3[at : at + 2] == mp3[end : end + 2] and _frame_bytes(mp3[end : end + 4]) > 0


def _frame_bytes(header: bytes) -> int:
    """0 unless it starts a frame of layer III."""
    if len(header) < 4 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return 0
    version, bit_rate, rate, padding = header[1] >> 3 & 3, header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    kilobits = 2 * _KILOBITS[bit_rate] if version == 3 else _KILOBITS_AT_LOW_RATES[bit_rate]  # with twice the samples
    if version not in _RATES or rate == 3 or not kilobits:
        return 0
    return 72_000 * kilobits // _RATES[version][rate] + padding


def _xing_place(frame: bytes) -> int:
    """After the header and the side information."""
    is_mpeg_1, is_mono = frame[1] >> 3 & 3 == 3, frame[3] >> 6 == 3
    return 4 + ((17 if is_mono else 32) if is_mpeg_1 else (9 if is_mono else 17))


def _stated(frame: bytes) -> tuple[int, int] | None:
    """The file's frames and bytes, each 0 if unknown. None for a frame of sound."""

    def word(at: int) -> int:
        return int.from_bytes(frame[at : at + 4])

    if frame.startswith(b"VBRI", 36):
        return word(50), word(46)
    at = _xing_place(frame)
    if not frame.startswith((b"Xing", b"Info"), at):
        return None
    flags = word(at + 4)
    return (word(at + 8), word(at + 12) if flags & _HAS_BYTES else 0) if flags & _HAS_FRAMES else (0, 0)


def _counting_frame(like: bytes, frames: int) -> bytes:
    header = bytes([0xFF, like[1] | 1, 0x90 | like[2] & 0x0C, like[3]])  # no checksum, and a bit rate with room
    xing = b"Xing" + _HAS_FRAMES.to_bytes(4) + frames.to_bytes(4)
    return (header.ljust(_xing_place(header), b"\0") + xing).ljust(_frame_bytes(header), b"\0")
