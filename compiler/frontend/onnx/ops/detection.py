"""Non-maximum suppression, and pooling over regions of interest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from ....ir import expr
from ....ir.expr import Term
from ....ir.indexing import Lambda, unflatten
from ...builder import Builder, Value
from ..registry import converts
from .elements import Ints, check_choice, check_rank, real, whole
from .primitives import sorted_positions, true_positions


@converts("NonMaxSuppression", since=10)
def non_max_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    check_rank(g, scores, "its input of scores", 3)
    check_choice(g, "center_point_box", center_point_box, (0, 1))
    batch, classes, count = scores.shape
    boxes = g.conform(boxes, (batch, count, 4), "the sizes of its boxes and scores")
    most, overlap, floor = (
        None if each is None or each.size == 0 else g.reshape(each, ())
        for each in (most, iou_threshold, score_threshold)
    )
    slots = 0 if most is None else expr.clamp(g.host_value(most, hint=100), 0, count)
    if 0 in (batch, classes, slots):
        return g.full((0, 3), 0, "int64")
    rows = g.reshape(scores, (batch * classes, count))
    eligible = g.full(rows.shape, True, "bool") if floor is None else rows > floor
    order = sorted_positions(g, rows if floor is None else g.where(eligible, rows, -math.inf), count, descending=True)
    candidates = g.reduce("sum", g.cast(eligible, "int32"), [1])

    def edge(image: Term, box: Term, corner: Term) -> Term:
        a, b = boxes[image, box, corner % 2], boxes[image, box, corner % 2 + 2]
        if center_point_box:
            return expr.select(corner < 2, a - b * 0.5, a + b * 0.5)
        return expr.select(corner < 2, expr.minimum(a, b), expr.maximum(a, b))

    corners = g.compute(boxes.shape, "float32", edge)
    reads: dict[str, Lambda | Value] = {
        "box": Lambda.over(
            {"row": batch * classes, "k": count, "corner": 4},
            lambda row, k, c: corners[row // classes, order[row, k], c],
        ),
        "candidates": candidates,
        "threshold": g.lift(0.0 if overlap is None else overlap, "float32"),
    }
    outputs = {"out": ((batch * classes, slots), "int32")}
    (kept,) = g.operator("suppression", reads, outputs, fuses_epilogue=False)
    filled = true_positions(g, kept >= 0)

    def element(j: Term, column: Term) -> Term:
        sizes = [expr.maximum(size, 1) for size in (batch, classes, slots)]
        image, label, slot = unflatten(expr.cast(filled[j], "index"), sizes)
        row = image * classes + label
        return expr.select(column < 2, expr.select(column < 1, image, label), order[row, kept[row, slot]])

    return g.compute((*filled.shape, 3), "int64", element)


def _largest(g: Builder, regions: Term, element: Callable[[Term, Term], Term]) -> list[Term]:
    """For each of the two axes, the largest `element(region, axis)`. The host reads it, to bound the kernel's loops."""
    peaks = g.reduce("max", g.compute((regions, 2), "int32", element), [0])
    return list(g.host_values(g.maximum(peaks, 1), low=1, hint=2))


@converts("RoiAlign", since=10)
def roi_align(
    g: Builder,
    x: Value,
    rois: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    transform = coordinate_transformation_mode or ("half_pixel" if g.opset >= 16 else "output_half_pixel")
    check_choice(g, "coordinate_transformation_mode", transform, ("half_pixel", "output_half_pixel"))
    check_choice(g, "mode", mode, ("avg", "max"))
    check_rank(g, x, "its input", 4)
    check_rank(g, images, "its input of batch indices", 1)
    g.require(min(output_height, output_width) > 0 <= sampling_ratio, "its sizes must be positive")
    (regions,) = images.shape
    rois = g.conform(rois, (regions, 4), "the sizes of its regions and batch indices")

    def edge(region: Term, column: Term) -> Term:
        return real(rois[region, column] * spatial_scale) - (0.5 if transform == "half_pixel" else 0.0)

    def bin_size(region: Term, axis: Term) -> Term:
        extent = edge(region, 3 - axis) - edge(region, 1 - axis)
        extent = extent if transform == "half_pixel" else expr.maximum(extent, 1.0)
        return extent / real(expr.select(axis < 1, output_height, output_width))

    def samples(region: Term, axis: Term) -> Term:
        return sampling_ratio or expr.maximum(whole("ceil", bin_size(region, axis)), 0)

    most = [sampling_ratio] * 2 if sampling_ratio else _largest(g, regions, samples)

    def element(region: Term, channel: Term, *cell: Term) -> Term:
        image = g.position(images[region], x.shape[0], "a batch index", wraps=False)
        counts = [samples(region, axis) for axis in (0, 1)]

        def neighbours(axis: int, sample: Term) -> list[tuple[Term, Term]]:
            size, step = x.shape[2 + axis], bin_size(region, axis)
            place = edge(region, 1 - axis) + real(cell[axis]) * step + (real(sample) + 0.5) * step / real(counts[axis])
            is_near = real((place >= -1.0) & (place <= real(size)))
            place = expr.clamp(place, 0.0, real(size - 1))
            low = expr.clamp(whole("floor", place), 0, size - 1)
            fraction = place - real(low)
            return [(low, (1.0 - real(fraction)) * is_near), (expr.minimum(low + 1, size - 1), fraction * is_near)]

        def sample(*at: Term) -> Term:
            corners = itertools.product(neighbours(0, at[0]), neighbours(1, at[1]))
            parts = [a * b * x[image, channel, row, column] for (row, a), (column, b) in corners]
            value = expr.combine("sum" if mode == "avg" else "max", parts)
            return expr.select((at[0] < counts[0]) & (at[1] < counts[1]), value, 0.0 if mode == "avg" else -math.inf)

        if mode == "avg":
            return expr.reduce("sum", most, sample) / real(expr.maximum(counts[0] * counts[1], 1))
        return expr.select(counts[0] * counts[1] > 0, expr.reduce("max", most, sample), 0.0)

    return g.compute((regions, x.shape[1], output_height, output_width), x.dtype, element)


@converts("MaxRoiPool")
def max_roi_pool(g: Builder, x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    check_rank(g, x, "its input", 4)
    g.require(len(pooled_shape) == 2 and min(pooled_shape) > 0, "pooled_shape must be two positive sizes")
    rois = g.conform(rois, (rois.shape[0], 5), "the length of a region and 5")

    def edge(region: Term, column: Term) -> Term:
        scaled = rois[region, column] * spatial_scale
        return whole("trunc", scaled + expr.select(scaled < 0.0, -0.5, 0.5))

    def bin_size(region: Term, axis: Term) -> Term:
        extent = expr.maximum(edge(region, 4 - axis) - edge(region, 2 - axis) + 1, 1)
        return real(extent) / real(expr.select(axis < 1, *pooled_shape))

    widest = _largest(g, rois.shape[0], lambda region, axis: whole("ceil", bin_size(region, axis)) + 2)

    def element(region: Term, channel: Term, *cell: Term) -> Term:
        image = g.position(rois[region, 0], x.shape[0], "a batch index", wraps=False)

        def bound(axis: int, rounding: str, at: Term) -> Term:
            offset = whole(rounding, real(at) * bin_size(region, axis))
            return expr.clamp(edge(region, 2 - axis) + offset, 0, x.shape[2 + axis])

        top, left = (bound(axis, "floor", cell[axis]) for axis in (0, 1))
        bottom, right = (bound(axis, "ceil", cell[axis] + 1) for axis in (0, 1))

        def pixel(down: Term, across: Term) -> Term:
            within = (top + down < bottom) & (left + across < right)
            return expr.select(within, x[image, channel, top + down, left + across], -math.inf)

        extents = [expr.minimum(size, limit) for size, limit in zip(widest, x.shape[2:], strict=True)]
        return expr.select((top < bottom) & (left < right), expr.reduce("max", extents, pixel), 0.0)

    return g.compute((rois.shape[0], x.shape[1], *pooled_shape), x.dtype, element)
