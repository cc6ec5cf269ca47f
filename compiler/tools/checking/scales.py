"""The scale of the rows and channels that each element of a tensor lies in: the lines through it along each axis."""

from __future__ import annotations

import numpy as np

from ...ir.recipes import Array

_ENOUGH = 8  # fewer elements may all be small by chance


def typical_nearby(sizes: Array, share: float, *, short_axes: bool = True) -> Array:
    """`share` of the median size in the smallest line through each element, or in the whole tensor.

    Zeros do not count, as they say nothing of a scale. Along a short axis, the line's largest size stands in.
    """
    scale = share * _median(sizes.reshape(-1), 0, least=1)[0].item()
    scales = np.full(sizes.shape, scale if np.isfinite(scale) else 0.0)
    for axis, extent in enumerate(sizes.shape):
        if extent >= _ENOUGH:
            np.minimum(scales, share * _median(sizes, axis, least=_ENOUGH), out=scales)
        elif extent > 1 and short_axes:
            counted = np.count_nonzero(sizes, axis, keepdims=True) > 1
            np.minimum(scales, np.where(counted, max(share, 1) * sizes.max(axis, keepdims=True), np.inf), out=scales)
    return scales


def largest_nearby(sizes: Array) -> Array:
    """The largest size in the smallest long line through each element, or in the whole tensor."""
    scales = np.full(sizes.shape, sizes.max(initial=0))
    for axis, extent in enumerate(sizes.shape):
        if extent >= _ENOUGH:
            np.minimum(scales, sizes.max(axis, keepdims=True), out=scales)
    return scales


def _median(sizes: Array, axis: int, least: int) -> Array:
    """The lower median of what is not zero along `axis`; infinite where fewer than `least` are not."""
    count = np.count_nonzero(sizes, axis, keepdims=True)
    middle = sizes.shape[axis] - 1 - count // 2
    return np.where(count >= least, np.take_along_axis(np.sort(sizes, axis), middle, axis), np.inf)
