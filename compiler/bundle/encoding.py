"""A parameter's array in the form that its buffer, and then its shard, holds."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from ..ir.program import Storage
from ..ir.recipes import Array


class DoesNotFitError(ValueError):
    """Narrowing would change a value by more than rounding."""


def narrow(array: Array, storage: Storage) -> Array:
    """The array in the type `storage`. Floats are rounded; a value outside the type's range is refused."""
    if array.dtype.name == storage or not array.size:
        return array.astype(storage, copy=False)
    if "float" in storage:
        with np.errstate(over="ignore"):
            narrowed = array.astype(storage)
        overflowed = np.isinf(narrowed) & np.isfinite(array)
        if overflowed.any():
            raise DoesNotFitError(f"it holds {array[overflowed].flat[0]}, which {storage} cannot")
        return narrowed
    if array.dtype.kind == "V":  # the 2-bit and 4-bit types have no reductions, and few casts
        array = array.astype(np.int8)
    limits = ml_dtypes.iinfo(storage)
    for value in (int(array.min()), int(array.max())):
        if not limits.min <= value <= limits.max:
            raise DoesNotFitError(f"it holds {value}, which {storage} cannot")
    return array.astype(storage)


def to_bfloat16(array: Array) -> Array:
    """Round to nearest even. The largest finite values, which masks use, stay finite."""
    largest = np.float32(ml_dtypes.finfo(ml_dtypes.bfloat16).max)
    return np.where(np.isinf(array), array, np.clip(array, -largest, largest)).astype(ml_dtypes.bfloat16)
