"""Picture files that Pillow cannot write, and colour profiles, made byte by byte."""

import struct
import zlib

import numpy as np

# The primaries in XYZ under D50, a row each, as ICC profiles have them.
DISPLAY_P3 = [[0.51512, 0.24120, -0.00105], [0.29198, 0.69225, 0.04189], [0.15710, 0.06657, 0.78407]]
ADOBE_RGB = [[0.60974, 0.31111, 0.01947], [0.20528, 0.62567, 0.06087], [0.14919, 0.06322, 0.74457]]
D50 = [0.9642, 1, 0.8249]


def png(pixels, **chunks):
    """`pixels` is [height, width, channels], of 8 or 16 bits. The rows use the filter that subtracts the left pixel."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8 * pixels.itemsize, [0, 4, 2, 6][channels - 1], 0, 0, 0)
    raw = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8)
    rows = np.diff(raw, axis=1, prepend=np.uint8(0)).reshape(height, -1)
    if "iCCP" in chunks:
        chunks["iCCP"] = b"profile\0\0" + zlib.compress(chunks["iCCP"])
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(np.insert(rows, 0, 1, axis=1).tobytes()), "IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name.encode() + data + struct.pack(">I", zlib.crc32(name.encode() + data))
        for name, data in parts.items()
    )


def fixed(values):
    return np.rint(np.multiply(values, 65536)).astype(">i4").tobytes()


def formula(kind, *parameters):
    return b"para\0\0\0\0" + struct.pack(">HH", kind, 0) + fixed(parameters)


def table(values):
    return b"curv\0\0\0\0" + struct.pack(">I", len(values)) + np.rint(values).astype(">u2").tobytes()


SRGB_CURVE = formula(3, 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)


def profile(space, tags, connection=b"XYZ "):
    tags = {"wtpt": b"XYZ \0\0\0\0" + fixed(D50), **tags}
    start, listing, content = 132 + 12 * len(tags), b"", b""
    for name, data in tags.items():
        listing += name.encode() + struct.pack(">II", start + len(content), len(data))
        content += data + bytes(-len(data) % 4)
    kind = b"prtr" if space == b"CMYK" else b"mntr"
    header = struct.pack(">I4xI4s4s4s12x4s28x", start + len(content), 0x02400000, kind, space, connection, b"acsp")
    return (header + fixed(D50)).ljust(128, b"\0") + struct.pack(">I", len(tags)) + listing + content


def rgb_profile(primaries=DISPLAY_P3, curve=SRGB_CURVE):
    tags = {f"{name}XYZ": b"XYZ \0\0\0\0" + fixed(row) for name, row in zip("rgb", primaries, strict=True)}
    return profile(b"RGB ", tags | {f"{name}TRC": curve for name in "rgb"})


def grey_profile(curve):
    return profile(b"GRAY", {"kTRC": curve})


def table_profile(channels):
    """A profile that is a table of colours: Lab, as a linear function so that every interpolation agrees."""
    corners = np.indices((2,) * channels).reshape(channels, -1).T
    lab = corners @ np.array([[15, 20, 10], [25, -20, 10], [10, 5, -25], [-10, 0, 0]])[:channels] + [30, 128, 128]
    ramps = [np.tile(np.arange(256), count) for count in (channels, 3)]
    numbers = np.concatenate([ramps[0], (lab * [2.55, 1, 1]).ravel(), ramps[1]])
    tag = b"mft1\0\0\0\0" + bytes([channels, 3, 2, 0]) + fixed(np.eye(3)) + np.rint(numbers).astype("u1").tobytes()
    return profile(b"RGB " if channels == 3 else b"CMYK", {"A2B0": tag}, b"Lab ")
