"""WAV files, written from the format's description, and those of libsndfile's encoders."""

import functools
import io
import struct

import numpy as np
import soundfile

KINDS = ("MP3", "VORBIS", "OPUS", "FLAC", "AIFF")
_GUID_TAIL = bytes.fromhex("000000001000800000aa00389b71")


def tone(hertz, rate, seconds=0.1):
    return 0.4 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


@functools.cache
def encoded(kind, rate=16000, channels=1):
    """Two seconds, which start with noise, so that the first frames of an MP3 file are its largest."""
    samples = tone(440, rate, 2)
    samples[: rate // 2] = np.random.default_rng(0).normal(0, 0.2, rate // 2)
    file = io.BytesIO()
    container, subtype = ("OGG", kind) if kind in ("VORBIS", "OPUS") else (kind, None)
    soundfile.write(file, samples[:, None].repeat(channels, 1), rate, subtype, format=container)
    return file.getvalue()


def with_length(content, length):
    """A file of `wav`, whose header counts that many bytes of samples."""
    start = content.index(b"data") + 4
    sizes = [struct.pack("<I", min(size, 2**32 - 1)) for size in (start - 4 + length, length)]
    return b"RIFF" + sizes[0] + content[8:start] + sizes[1] + content[start + 4 :]


def wav(samples, rate, kind="f32", extensible=False):
    """`samples` is [samples] or [samples, channels]. `kind` is u8, i16, i24, i32, f32 or f64."""
    channels, bits = samples.shape[1] if samples.ndim > 1 else 1, int(kind[1:])
    width, tag = bits // 8, 3 if kind[0] == "f" else 1
    if kind[0] == "f":
        data = samples.astype(f"<f{width}").tobytes()
    else:
        levels = np.rint(samples * 2 ** (bits - 1)).astype("<i8").ravel() + (128 if kind == "u8" else 0)
        data = levels.view("u1").reshape(-1, 8)[:, :width].tobytes()
    block = channels * width
    header = struct.pack("<HHIIHH", 0xFFFE if extensible else tag, channels, rate, rate * block, block, bits)
    if extensible:
        header += struct.pack("<HHIH", 22, bits, 0, tag) + _GUID_TAIL
    chunks = [(b"JUNK", bytes(28)), (b"fmt ", header), (b"data", data)]
    body = b"WAVE" + b"".join(name + struct.pack("<I", len(content)) + content for name, content in chunks)
    return b"RIFF" + struct.pack("<I", len(body)) + body
