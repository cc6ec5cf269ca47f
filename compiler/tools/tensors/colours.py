"""A picture's colours as sRGB, which is what a browser gives a page of the same file."""

from __future__ import annotations

import io
import logging
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

Floats: TypeAlias = NDArray[np.floating[Any]]
Curve: TypeAlias = Callable[[Floats], Floats]  # from levels to light, both from 0 to 1

_D50 = np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
# By the codes of ITU-T H.273: the x and y of white, red, green and blue.
_PRIMARIES = {
    1: (0.3127, 0.3290, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060),  # sRGB
    5: (0.3127, 0.3290, 0.640, 0.330, 0.290, 0.600, 0.150, 0.060),
    6: (0.3127, 0.3290, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070),
    9: (0.3127, 0.3290, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
    12: (0.3127, 0.3290, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # Display P3
}
_SRGB_CURVE = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
# Likewise, as the arguments of `_formula`. Video's curves are shown with the power 2.4.
_CURVES = {13: _SRGB_CURVE, 4: (2.2,), 5: (2.8,), 8: (1.0,)} | dict.fromkeys((1, 6, 14, 15), (2.4,))

log = logging.getLogger(__name__)


class UnknownColoursError(Exception):
    """The file says what its colours are, in a way that cannot be followed here."""


@dataclass(frozen=True)
class _Space:
    curves: Sequence[Curve]
    to_xyz: Floats  # from light, under D50


def to_srgb(samples: NDArray[Any], profile: bytes | None, chunks: Mapping[bytes, bytes], where: str) -> Floats:
    """Levels from 0 to 1, [height, width, 3], for 8-bit or 16-bit samples of grey, RGB or CMYK.

    `profile` is the file's ICC profile, and `chunks` are a PNG's. Colours that sRGB lacks are clipped.
    """
    space = _coded_space(chunks)
    if space is None and profile:
        try:
            tags = _tags(profile, samples.shape[-1])
            if b"A2B0" in tags and (samples.dtype == np.uint8 or b"rXYZ" not in tags):
                return _through_table(samples, profile)
            space = _profile_space(tags)
        except (KeyError, IndexError, ValueError, OSError, struct.error, ImageCms.PyCMSError):
            log.warning("%s: its colour profile is damaged or does not fit it; like a browser, taking sRGB", where)
    if samples.shape[-1] == 4:
        samples = np.asarray(_image(samples).convert("RGB"))
    samples = np.broadcast_to(samples, (*samples.shape[:2], 3))
    return _converted(samples, space or _gamma_space(chunks))


def _converted(samples: NDArray[Any], space: _Space | None) -> Floats:
    top = np.iinfo(samples.dtype).max
    if space is not None:
        levels = np.linspace(0, 1, top + 1)
        with np.errstate(all="ignore"):
            tables = np.clip(np.nan_to_num([curve(levels) for curve in space.curves]), 0, 1).astype(np.float32)
        matrix = np.linalg.solve(_to_xyz(_PRIMARIES[1]), space.to_xyz)
        # Most profiles are sRGB but for their rounding, which must not move a level.
        if np.abs(matrix - np.eye(3)).max() > 2e-3 or np.abs(_encoded(tables) - levels).max() > 1 / 512:
            light = np.stack([table[samples[..., channel]] for channel, table in enumerate(tables)], axis=-1)
            return _encoded(np.clip(light @ matrix.T.astype(np.float32), 0, 1))
    return samples.astype(np.float32) / np.float32(top)


def _encoded(light: Floats) -> Floats:
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def _formula(g: float, a: float = 1, b: float = 0, c: float = 0, d: float = 0, e: float = 0, f: float = 0) -> Curve:
    """The most general of ICC's parametric curves."""
    return lambda x: np.where(x >= d, np.maximum(a * x + b, 0) ** g + e, c * x + f)


def _to_xyz(chromaticities: Sequence[float]) -> Floats:
    x, y = np.reshape(chromaticities, (4, 2)).T
    points = np.stack([x, y, 1 - x - y])
    white, primaries = points[:, 0] / y[0], points[:, 1:]
    adapted = np.linalg.solve(_BRADFORD, np.diag((_BRADFORD @ _D50) / (_BRADFORD @ white)) @ _BRADFORD)
    matrix: Floats = adapted @ (primaries * np.linalg.solve(primaries, white))
    return matrix


def _coded_space(chunks: Mapping[bytes, bytes]) -> _Space | None:
    """A PNG's cICP, which goes before a profile."""
    if b"cICP" not in chunks:
        return None
    primaries, curve, _, is_full_range = chunks[b"cICP"]
    if primaries not in _PRIMARIES or curve not in _CURVES or not is_full_range:
        codes = ", ".join(map(str, chunks[b"cICP"]))
        raise UnknownColoursError(f"its colours are HDR or video's (cICP {codes}), which have no one form in sRGB")
    return _Space([_formula(*_CURVES[curve])] * 3, _to_xyz(_PRIMARIES[primaries]))


def _gamma_space(chunks: Mapping[bytes, bytes]) -> _Space | None:
    """A PNG's gAMA and cHRM, which come last."""
    gamma = int.from_bytes(chunks.get(b"gAMA", b"")) / 1e5
    chromaticities = np.frombuffer(chunks.get(b"cHRM", b""), ">u4") / 1e5
    has_primaries = chromaticities.size == 8 and chromaticities[1] > 0
    # A gamma near 1 / 2.2 with nothing else is how old programs say sRGB.
    if b"sRGB" in chunks or not gamma or (not has_primaries and abs(2.2 * gamma - 1) < 0.05):
        return None
    return _Space([_formula(1 / gamma)] * 3, _to_xyz(chromaticities.tolist() if has_primaries else _PRIMARIES[1]))


def _tags(profile: bytes, channels: int) -> dict[bytes, bytes]:
    fitting = {1: (b"GRAY", b"RGB "), 3: (b"RGB ",), 4: (b"CMYK",)}[channels]
    if profile[36:40] != b"acsp" or profile[16:20] not in fitting:
        raise ValueError("not a profile for this picture")
    listing = profile[132 : 132 + 12 * int.from_bytes(profile[128:132])]
    return {name: profile[start : start + size] for name, start, size in struct.iter_unpack(">4sII", listing[:1200])}


def _profile_space(tags: Mapping[bytes, bytes]) -> _Space:
    """Pillow's colour management has only 8 bits, so curves and matrices are applied here."""
    if b"kTRC" in tags:
        return _Space([_curve(tags[b"kTRC"])] * 3, _to_xyz(_PRIMARIES[1]))
    columns = [np.frombuffer(tags[name], ">i4", 3, 8) / 65536 for name in (b"rXYZ", b"gXYZ", b"bXYZ")]
    return _Space([_curve(tags[name]) for name in (b"rTRC", b"gTRC", b"bTRC")], np.stack(columns, axis=1))


def _curve(tag: bytes) -> Curve:
    if tag.startswith(b"curv"):
        points = np.frombuffer(tag, ">u2", int.from_bytes(tag[8:12]), 12)
        if points.size > 1:
            return lambda x: np.interp(x, np.linspace(0, 1, points.size), points / 65535)
        return _formula(points[0] / 256 if points.size else 1)
    if not tag.startswith(b"para"):
        raise ValueError("not a curve")
    kind = int.from_bytes(tag[8:10])
    numbers = (np.frombuffer(tag, ">i4", (1, 3, 4, 5, 7)[kind], 12) / 65536).tolist()
    if kind == 2:  # its last number is added everywhere
        numbers[3:3] = [0, 0]
    return _formula(*numbers)


def _through_table(samples: NDArray[Any], profile: bytes) -> Floats:
    if samples.dtype != np.uint8:
        raise UnknownColoursError("its colour profile is a table, which cannot be applied to 16 bits here")
    picture = _image(samples).convert("RGB") if profile[16:20] == b"RGB " else _image(samples)
    srgb = ImageCms.createProfile("sRGB")
    exact = ImageCms.Flags.NOOPTIMIZE  # a coarser table of its own would move dark colours by several levels
    # Browsers take the perceptual table, A2B0, and leave black where it is. LittleCMS does so only for another intent,
    # when that has no table of its own.
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile.replace(b"A2B1", b"none", 1)))
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
    converted = ImageCms.profileToProfile(picture, source, srgb, intent, outputMode="RGB", flags=exact)
    return np.asarray(converted, np.float32) / np.float32(255)


def _image(samples: NDArray[Any]) -> Image.Image:
    height, width, channels = samples.shape
    return Image.frombytes({1: "L", 3: "RGB", 4: "CMYK"}[channels], (width, height), samples.tobytes())
