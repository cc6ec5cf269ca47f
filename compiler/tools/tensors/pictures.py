"""Picture files as tensors, and tensors as picture files. `runtime_js/image.js` does the same on the GPU."""

import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from webgpu_compile.runtime.errors import InputError

from .colours import UnknownColoursError, to_srgb

FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".webp": "WEBP"}
CHANNEL_COUNTS = (1, 3, 4)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PictureOptions:
    """A float tensor holds `(level - mean) / std`, with levels from 0 to 1. An integer tensor holds 0 to 255."""

    resize: Literal["stretch", "crop"] = "stretch"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


def is_picture(path: Path | str) -> bool:
    return Path(path).suffix.lower() in FORMATS


def read_picture(path: Path, shape: Sequence[int | None], dtype: DTypeLike, options: PictureOptions) -> NDArray[Any]:
    """The picture as a tensor of `shape`, where None stands for a free dimension, which the picture decides."""
    channels_first = _has_channels_first(shape, str(path))
    channels, height, width = shape[-3:] if channels_first else (shape[-1], shape[-3], shape[-2])
    levels = _with_channels(_decode(path), channels or 3)
    levels = _resize(levels, width or levels.shape[1], height or levels.shape[0], options.resize)
    if np.issubdtype(dtype, np.floating):
        mean, std = _statistics(options, levels.shape[-1])
        values = (levels - mean) / std
    elif np.can_cast(np.uint8, dtype):
        values = np.rint(levels * 255)
    else:
        remedy = "give the input as an .npy or .npz file"
        raise InputError(f"{np.dtype(dtype)} cannot hold its levels, 0 to 255", where=str(path), remedy=remedy)
    if channels_first:
        values = values.transpose(2, 0, 1)
    return np.ascontiguousarray(values.reshape((1,) * (len(shape) - 3) + values.shape), dtype)


def describe_reading(tensor: NDArray[Any], options: PictureOptions) -> str:
    """What `read_picture` did to give `tensor`, for the user."""
    size = "x".join(map(str, tensor.shape))
    if not np.issubdtype(tensor.dtype, np.floating):
        return f"{size} ({options.resize}, bilinear), levels 0 to 255"
    mean, std = (",".join(f"{value:g}" for value in values) for values in (options.mean, options.std))
    return f"{size} ({options.resize}, bilinear), levels 0 to 1, mean {mean}, deviation {std}"


def write_picture(
    path: Path, tensor: NDArray[Any], options: PictureOptions, declared: Sequence[int | None] = ()
) -> None:
    """The reverse of `read_picture`. Levels outside the range are clipped. `declared` is the shape in the model."""
    values: NDArray[Any] = tensor[None] if tensor.ndim == 2 else tensor
    # A free height that happens to be 1, 3 or 4 is still a height.
    is_last = len(declared) >= 3 and declared[-3] is None and declared[-1] in CHANNEL_COUNTS
    channels_first = _has_channels_first(values.shape, str(path)) and not is_last
    if not values.size or np.isnan(values).any():
        raise InputError("the output is empty or holds NaN", where=str(path), remedy="write it to an .npz file")
    values = values[(0,) * (values.ndim - 3)]
    if channels_first:
        values = values.transpose(1, 2, 0)
    if np.issubdtype(values.dtype, np.floating):
        mean, std = _statistics(options, values.shape[-1])
        values = (values * std + mean) * 255
    elif values.dtype == np.bool_:
        values = values * 255
    # A float picture overshoots a little as a rule. More than that is another scale, or no picture.
    slack = 128 if np.issubdtype(tensor.dtype, np.floating) else 0
    if float(values.min()) < -slack or float(values.max()) > 255 + slack:
        message = "%s: levels from %.4g to %.4g are clipped to 0 to 255; set --mean and --std, or write an .npz file"
        log.warning(message, path, float(values.min()), float(values.max()))
    pixels: NDArray[np.uint8] = np.rint(np.clip(values.astype(np.float32), 0, 255)).astype(np.uint8)
    file_format = FORMATS[path.suffix.lower()]
    if pixels.shape[-1] == 4 and file_format == "JPEG":
        raise InputError("JPEG has no alpha channel", where=str(path), remedy="write a .png or .webp file")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(path, file_format, quality=95)


def _has_channels_first(shape: Sequence[int | None], where: str) -> bool:
    if len(shape) >= 3 and all(size in (1, None) for size in shape[:-3]):
        if shape[-3] in CHANNEL_COUNTS:
            return True
        if shape[-1] in CHANNEL_COUNTS:
            return False
        if shape[-3] is None:
            return True
    sizes = ", ".join("?" if size is None else str(size) for size in shape)
    raise InputError(
        f"a tensor of shape [{sizes}] is not one picture",
        where=where,
        remedy="a picture is [1, C, H, W] or [1, H, W, C] with 1, 3 or 4 channels; use a .npy or .npz file otherwise",
    )


def _decode(path: Path) -> NDArray[np.float32]:
    """Upright sRGB levels and alpha, [height, width, 4]."""
    try:
        content = path.read_bytes()
        chunks = _png_chunks(content)
        with Image.open(io.BytesIO(content), formats=sorted(set(FORMATS.values()))) as file:
            is_deep = chunks.get(b"IHDR", b"")[8:9] == b"\x10"
            samples, alpha = _deep_samples(content, file) if is_deep else _samples(_as_shown(file, path))
            levels = to_srgb(samples, file.info.get("icc_profile"), chunks, str(path))
        return np.dstack([levels, alpha]).astype(np.float32, copy=False)
    except UnknownColoursError as error:
        raise InputError(str(error), where=str(path), remedy="convert the picture to sRGB") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        remedy = "give a whole JPEG, PNG or WebP file"
        raise InputError(f"cannot read the picture: {cause}", where=str(path), remedy=remedy) from error


def _as_shown(picture: Image.Image, path: Path) -> Image.Image:
    """Turned as Chromium turns it, so that a page and the shell give a model the same tensor."""
    if picture.format != "WEBP":
        return ImageOps.exif_transpose(picture)
    if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        log.warning("%s: a WebP's EXIF orientation is ignored, as in Chromium; turn its pixels instead", path)
    return picture


def _png_chunks(content: bytes) -> dict[bytes, bytes]:
    """Those before the pixels, of which Pillow passes over some. Another format has none."""
    chunks: dict[bytes, bytes] = {}
    at = 8 if content.startswith(b"\x89PNG") else len(content)
    while (name := content[at + 4 : at + 8]) not in (b"", b"IDAT"):
        size = int.from_bytes(content[at : at + 4])
        chunks.setdefault(name, content[at + 8 : at + 8 + size])
        at += size + 12
    return chunks


def _samples(picture: Image.Image) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Grey, RGB or CMYK in 8 bits, and alpha from 0 to 1."""
    if picture.mode == "CMYK":
        return np.asarray(picture), np.ones(picture.size[::-1], np.float32)
    rgba = np.asarray(picture.convert("RGBA"))
    return rgba[..., : 1 if picture.mode in ("1", "L", "LA") else 3], rgba[..., 3] / np.float32(255)


def _deep_samples(content: bytes, png: Image.Image) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """As `_samples`, in 16 bits. Pillow keeps only each colour sample's first byte, so it is told other layouts."""

    def decoded(layout: str) -> NDArray[Any]:
        with Image.open(io.BytesIO(content), formats=["PNG"]) as file:
            file.tile = [tile._replace(args=layout) for tile in file.tile]
            return np.asarray(ImageOps.exif_transpose(file), np.uint16)

    samples: NDArray[Any]
    colour_type = content[25]
    if colour_type == 0:
        samples = np.asarray(ImageOps.exif_transpose(png), np.uint16)[..., None]
    elif colour_type == 4:  # grey and alpha
        pairs = decoded("RGBA")
        samples = pairs[..., ::2] << 8 | pairs[..., 1::2]
    else:
        samples = decoded(f"{png.mode};16B") << 8 | decoded(f"{png.mode};16L")
    if colour_type >= 4:
        return samples[..., :-1], (samples[..., -1] / 65535).astype(np.float32)
    return samples, np.any(samples != np.asarray(png.info.get("transparency", -1)), axis=-1).astype(np.float32)


def _with_channels(rgba: NDArray[np.float32], channels: int) -> NDArray[np.float32]:
    if channels == 4:
        return rgba
    alpha = rgba[..., 3:]
    on_white: NDArray[np.float32] = rgba[..., :3] * alpha + (1 - alpha)
    return on_white if channels == 3 else (on_white @ LUMA)[..., None]


def _resize(levels: NDArray[np.float32], width: int, height: int, mode: str) -> NDArray[np.float32]:
    full_height, full_width, _ = levels.shape
    scale = min(full_width / width, full_height / height)
    left = max(full_width - width * scale, 0) / 2 if mode == "crop" else 0
    top = max(full_height - height * scale, 0) / 2 if mode == "crop" else 0
    box = (left, top, full_width - left, full_height - top)
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in levels.transpose(2, 0, 1))
    resized = (plane.resize((width, height), Image.Resampling.BILINEAR, box) for plane in planes)
    return np.stack([np.asarray(plane) for plane in resized], axis=-1)


def _statistics(options: PictureOptions, channels: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    for flag, values in (("--mean", options.mean), ("--std", options.std)):
        if len(values) not in (1, channels):
            cause = f"it has {len(values)} numbers, and the picture has {channels} channels"
            raise InputError(cause, where=flag, remedy="give one number, or one a channel")
    return np.array(options.mean, np.float32), np.array(options.std, np.float32)
