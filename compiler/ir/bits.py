"""Arrays as little-endian bytes. Types narrower than a byte are packed lowest bits first, as in ONNX."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .recipes import Array, unpack_fields

_NARROW_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}


def byte_count(shape: Sequence[int], dtype: str) -> int:
    bits = _NARROW_BITS.get(dtype, 8 * np.dtype(dtype).itemsize)
    return (math.prod(shape) * bits + 7) // 8


def to_bytes(array: Array) -> Array:
    """The elements in row-major order, as a flat uint8 array; a view where they are already laid out so."""
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    bits = _NARROW_BITS.get(array.dtype.name)
    if bits is None:
        return flat
    per_byte = 8 // bits
    packed = np.zeros(byte_count(array.shape, array.dtype.name), np.uint8)
    for position in range(per_byte):
        field = flat[position::per_byte] & np.uint8(2**bits - 1)
        packed[: field.size] |= field << np.uint8(bits * position)
    return packed


def from_bytes(data: Array, shape: Sequence[int], dtype: str) -> Array:
    bits = _NARROW_BITS.get(dtype)
    if bits is not None:
        data = unpack_fields(data, bits)[: math.prod(shape)]
    return data.view(dtype).reshape(shape)
