"""Sound files as tensors, and tensors as WAV files. The page of `serve` has the same rules, in serve-sound.js."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from webgpu_compile.runtime.bundle import Tensor
from webgpu_compile.runtime.errors import InputError

from ...devices.browser.wire import unpack
from ..wording import count, tensor_type
from .sound_files import decode, rate_of

# libsndfile cannot read the last three, which phones and browsers record, but their error should say to convert them.
SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".m4a", ".aac", ".webm")
FULL_SCALE = 2**15
MOST_CHANNELS = 8
_STATE_A_RATE = ("preprocessor_config.json", "config.json")  # a model that only speaks has no preprocessor
_SHAPES = "sound is [samples], [1, samples] or [1, channels, samples], of floats or int16"

log = logging.getLogger(__name__)


class _Layout(NamedTuple):
    time: int
    channels: int | None


def is_sound(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def stated_rate(folder: Path) -> int | None:
    """That of the bundle's repository."""
    for name in _STATE_A_RATE:
        with suppress(OSError, ValueError, KeyError, TypeError):
            stated = json.loads((folder / name).read_bytes())["sampling_rate"]
            if isinstance(stated, int) and stated > 0:
                return stated
    return None


def model_rate(folder: Path, paths: Sequence[Path]) -> int | None:
    """The stated rate, or else that of the sounds among `paths`."""
    if stated := stated_rate(folder):
        return stated
    rates = {rate_of(path): path for path in paths if is_sound(path)}
    if len(rates) > 1:
        cause = "the sounds have different rates: " + ", ".join(f"{path} {rate} Hz" for rate, path in rates.items())
        raise InputError(cause, remedy="give the model's with --sample-rate")
    for rate, path in rates.items():
        log.info("the model gets the %d Hz of %s; if it is made for another rate, give --sample-rate", rate, path)
    return next(iter(rates), None)


def read_sound(path: Path, tensor: Tensor, at: Mapping[str, int], rate: int) -> NDArray[Any]:
    """The sound as that input at `rate`. Only a length that `at` asks for cuts it short."""
    where = str(path)
    layout = _layout(tensor.dtype, tensor.shape)
    if layout is None:
        cause = f"input {tensor.name!r} is {tensor_type(tensor.dtype, tensor.shape)}, which is not one sound"
        raise InputError(cause, where=where, remedy=f"{_SHAPES}; give features, such as a spectrogram, as an .npy file")
    samples, own_rate = decode(path)
    steps = []

    stated = 1 if layout.channels is None else tensor.shape[layout.channels]
    channels, had = at.get(stated, samples.shape[1]) if isinstance(stated, str) else stated, samples.shape[1]
    if channels != had:
        if 1 not in (channels, had):
            cause = f"it has {had} channels, and input {tensor.name!r} takes {channels}"
            raise InputError(cause, where=where, remedy=f"save it with {channels} channels, or with one")
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
        steps.append(f"its {had} channels averaged" if channels == 1 else f"repeated in {channels} channels")
    if rate != own_rate:
        samples = _resampled(samples, own_rate, rate)
        steps.append(f"resampled from {own_rate} Hz")

    stated = tensor.shape[layout.time]
    length = at.get(stated, len(samples)) if isinstance(stated, str) else stated
    if length < len(samples) and isinstance(stated, int):
        cause = f"it has {_duration(len(samples), rate)}, and input {tensor.name!r} takes {_duration(length, rate)}"
        raise InputError(cause, where=where, remedy="cut it, or give the model's rate with --sample-rate")
    if length != len(samples):
        steps.append(f"{'cut' if length < len(samples) else 'padded with silence'} from {len(samples):,} samples")
        samples = np.pad(samples[:length], [(0, max(length - len(samples), 0)), (0, 0)])

    sizes = {layout.time: length, layout.channels: channels}
    shape = [sizes.get(axis, 1) for axis in range(len(tensor.shape))]
    log.info("%s is read as %s", path, ", ".join([f"{tensor_type(tensor.dtype, shape)} at {rate} Hz", *steps]))
    values = _pcm(samples, path) if tensor.dtype == "int16" else samples
    is_interleaved = layout.channels is not None and layout.channels > layout.time
    return np.ascontiguousarray((values if is_interleaved else values.T).reshape(shape), tensor.dtype)


def sound_for_page(request: bytes) -> dict[str, object]:
    """For `serve`: the channels of the file that the page sent, at the rate that it asks for or else the file's."""
    asked = unpack(request)
    samples, own_rate = decode(Path(asked["name"]), asked["content"])
    rate = asked.get("rate", own_rate)
    if rate != own_rate:
        samples = _resampled(samples, own_rate, rate)
    return {"channels": [channel.astype("<f4").tobytes() for channel in samples.T], "rate": rate, "ownRate": own_rate}


def write_sound(path: Path, declared: Sequence[Tensor], outputs: Mapping[str, NDArray[Any]], rate: int) -> None:
    """Write the one output that is a sound, with 16 bits a sample."""
    import soundfile

    where, remedy = str(path), "write an .npz file"
    stated = {each.name: each.shape for each in declared}
    sounds = {name: found for name, value in outputs.items() if (found := _frames(value, stated[name])) is not None}
    if len(sounds) > 1:  # such as a score, or a state, beside the sound
        sounds = {name: frames for name, frames in sounds.items() if len(frames) > MOST_CHANNELS} or sounds
    if len(sounds) > 1:
        cause = f"a WAV file holds one output, and {', '.join(map(repr, sounds))} could each be sound"
        raise InputError(cause, where=where, remedy=f"{remedy}, or import with --keep-output")
    if not sounds:
        types = ", ".join(f"{name!r} is {tensor_type(value.dtype, value.shape)}" for name, value in outputs.items())
        raise InputError(f"no output is one sound: {types}", where=where, remedy=f"{_SHAPES}; {remedy} otherwise")
    [(name, frames)] = sounds.items()
    if not frames.size or not np.isfinite(frames).all():
        raise InputError(f"output {name!r} is empty, or holds NaN or infinity", where=where, remedy=remedy)
    pcm = frames if frames.dtype == np.int16 else _pcm(frames, path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        soundfile.write(file, pcm, rate, "PCM_16", format="WAV")
    log.info("%s has output %r: %s, in %s", path, name, _duration(len(pcm), rate), count(pcm.shape[1], "channel"))


def _layout(dtype: str, shape: Sequence[int | str]) -> _Layout | None:
    """Which axes are which, if the shape can hold one sound. A free axis that is neither is a batch."""

    def is_channels(axis: int) -> bool:
        size = shape[axis]
        if isinstance(size, int):
            return size <= MOST_CHANNELS
        return "chan" in size.lower()

    if not shape or not (dtype.startswith("float") or dtype == "int16"):
        return None
    last = len(shape) - 1
    if last and is_channels(last) and not is_channels(last - 1):
        layout = _Layout(last - 1, last)
    else:
        layout = _Layout(last, last - 1 if last and is_channels(last - 1) else None)
    others = [size for axis, size in enumerate(shape) if axis not in layout]
    # Frames of features, [batch, frames, 80], must not pass for a batch of short sounds.
    is_framed = isinstance(shape[last], int) and sum(isinstance(size, str) for size in others) > 1
    return layout if not is_framed and all(size == 1 or isinstance(size, str) for size in others) else None


def _frames(value: NDArray[Any], declared: Sequence[int | str]) -> NDArray[Any] | None:
    """[samples, channels], if the output is one sound."""
    is_batch = len(declared) == value.ndim > 1 and "batch" in str(declared[0]).lower()
    layout = _layout(value.dtype.name, value.shape)
    if layout is None or (is_batch and value.shape[0] != 1):
        return None
    channels = 1 if layout.channels is None else value.shape[layout.channels]
    return np.moveaxis(value, layout.time, 0).reshape(value.shape[layout.time], channels)


def _resampled(samples: NDArray[np.float64], own_rate: int, rate: int) -> NDArray[np.float64]:
    import soxr

    return np.asarray(soxr.resample(samples, own_rate, rate))


def _pcm(samples: NDArray[Any], path: Path) -> NDArray[np.int16]:
    """A sound that is too loud is turned down as a whole, since clipping would distort it."""
    levels = samples.astype(np.float64)
    if (peak := np.abs(levels).max()) > 1:
        log.warning("%s: the sound is divided by its peak, %.6g, since 16 bits hold -1 to 1", path, peak)
        levels /= peak
    pcm: NDArray[np.int16] = np.clip(np.rint(levels * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
    return pcm


def _duration(samples: int, rate: int) -> str:
    return f"{samples:,} samples ({samples / rate:.2f} s at {rate} Hz)"
