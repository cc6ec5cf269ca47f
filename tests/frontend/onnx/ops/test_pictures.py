"""Pooling, resizing, padding and sampling, at picture sizes that are known only at run time."""

import numpy as np
import pytest

from tests.frontend.onnx.ops.checks import assert_row_is_refused, assert_row_matches, floats, ints, row, tied
from tests.support import (
    assert_close,
    assert_matches_reference,
    compiled,
    model_from_text,
    one_node_model,
    random_array,
)

PICTURE = (2, 3, "h", "w")
SIZES = ({"h": 7, "w": 10}, {"h": 8, "w": 5}, {"h": 13, "w": 6})
TRANSFORMS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
REGIONS = np.array([[0.5, 1, 4, 6], [-3, -2, 30, 9], [2, 2, 2, 2], [4, 3, 1.5, 8]], "float32")


def picture(op, initializers=None, **keywords):
    return row(op, [PICTURE], initializers, sizes=SIZES, **keywords)


@pytest.mark.parametrize(
    "case",
    [
        picture("MaxPool", kernel_shape=[3, 2], strides=[2, 3], pads=[1, 1, 1, 0], ceil_mode=1, outputs=2),
        picture("MaxPool", kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER", storage_order=1, outputs=2),
        picture("MaxPool", kernel_shape=[2, 2], dilations=[3, 2], opset=10),
        row("MaxPool", [tied((1, 2, 9), "int8")], kernel_shape=[4], pads=[2, 1], outputs=2),
        picture("AveragePool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
        picture("AveragePool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1),
        picture("AveragePool", kernel_shape=[4, 3], strides=[3, 2], auto_pad="SAME_UPPER", opset=7),
        picture("AveragePool", kernel_shape=[2, 3], dilations=[2, 2], pads=[1, 2, 1, 0]),
        picture("LpPool", kernel_shape=[3, 2], strides=[2, 2], p=3, ceil_mode=1),
        picture("GlobalAveragePool"),
        picture("GlobalMaxPool"),
        picture("GlobalLpPool", p=3),
        picture("Resize", [None, floats(1, 1, 2, 3)], mode="linear"),
        picture(
            "Resize",
            [None, floats(1, 1, 1.5, 1.3)],
            mode="linear",
            coordinate_transformation_mode="half_pixel_symmetric",
        ),
        picture("Resize", [None, floats(1, 1, 0.6, 1.7)], mode="cubic", exclude_outside=1),
        picture(
            "Resize", [None, None, ints(2, 3, 4, 9)], mode="linear", coordinate_transformation_mode="align_corners"
        ),
        picture("Resize", [None, None, ints(2, 3, 3, 4)], mode="linear", antialias=1),
        picture("Resize", [None, None, ints(9, 9)], axes=[2, 3], keep_aspect_ratio_policy="not_larger", mode="linear"),
        row("Resize", [PICTURE, None, floats(1, 1, 1.5, 0.75)], sizes=SIZES),
        picture("Resize", [floats(1, 1, 0.6, 2.5)], opset=10),
        picture(
            "Resize", [floats(), floats(1, 1, 1.5, 2)], opset=11, coordinate_transformation_mode="tf_half_pixel_for_nn"
        ),
        picture("Upsample", [floats(1, 1, 2, 1.5)], opset=9, mode="linear"),
        picture("Upsample", scales=[1.0, 1.0, 3.0, 2.5], opset=7),
        *(picture("Pad", [ints(0, 1, 2, -1, 0, 0, -2, 3)], mode=mode) for mode in ("constant", "reflect", "edge")),
        picture("Pad", [ints(3, 4, 2, 1), None, ints(-1, 2)], mode="wrap"),
        picture("Pad", pads=[0, 0, 1, 2, 0, 0, 3, 0], value=1.5, opset=7),
        row("Pad", [("n", 2), ints(1, 0, 2, 1), np.array(7, "float32")], sizes=({"n": 0}, {"n": 3})),
        picture("Tile", [ints(1, 2, 3, 2)]),
        picture("CenterCropPad", [ints(10, 7)], axes=[2, 3]),
        picture("Trilu", [np.array(-2)], upper=0),
        row("Trilu", [(3, 4), np.array(2**40)], upper=0),
        row("DepthToSpace", [(1, 8, "h", "w")], sizes=SIZES, blocksize=2, mode="CRD"),
        row("SpaceToDepth", [(1, 2, "h", "w")], sizes=({"h": 6, "w": 3},), blocksize=3),
        picture("LRN", size=3, alpha=0.5),
        picture("InstanceNormalization", [floats(1, 2, 3), floats(4, 5, 6)]),
        row("GroupNormalization", [(2, 4, "h")], [floats(1, 2, 3, 4), floats(5, 6, 7, 8)], num_groups=2),
        row("GroupNormalization", [(2, 4, 3)], [floats(1, 2), floats(5, 6)], num_groups=2, opset=18),
        *(
            row(
                "GridSample",
                [PICTURE, (2, "h", 4, 2)],
                sizes=SIZES[:2],
                mode=mode,
                padding_mode=padding,
                align_corners=a,
            )
            for mode, padding, a in [
                ("linear", "zeros", 0),
                ("linear", "reflection", 1),
                ("nearest", "border", 1),
                ("nearest", "reflection", 0),
                ("cubic", "border", 0),
                ("cubic", "reflection", 0),
            ]
        ),
        row("RoiAlign", [PICTURE, REGIONS[:3], ints(1, 0, 1)], sizes=SIZES, output_height=3, output_width=2),
        row("RoiAlign", [PICTURE, REGIONS, ints(1, 0, 1, 0)], sampling_ratio=2, spatial_scale=0.5, opset=10),
        row("RoiAlign", [PICTURE, REGIONS[:0], ints()], output_height=2),
        row("MaxRoiPool", [PICTURE, np.insert(REGIONS, 0, 1, axis=1)], sizes=SIZES, pooled_shape=[2, 3]),
        row("Col2Im", [(1, 12, 6), ints(5, 4)], [ints(2, 3)], strides=[2, 1], pads=[1, 0, 0, 0]),
    ],
)
def test_matches_reference(case):
    assert_row_matches(case)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_nearest_resize_takes_the_pixels_that_the_given_scale_names(transform):
    """Size times scale is mostly fractional here, and many positions lie on a border between two pixels."""
    scales = {f"s{at}": floats(1, scale) for at, scale in enumerate([1.5, 0.6, 1.2, 3])}
    mapping = f'coordinate_transformation_mode="{transform}"'
    nodes = {
        f"y{name}{rounding}": f'Resize<{mapping}, nearest_mode="{rounding}">(x, , {name})'
        for name in scales
        for rounding in ROUNDINGS
    }
    body = "\n".join(f"{name} = {node}" for name, node in nodes.items())
    model = model_from_text(f"(float[1,n] x) => ({', '.join(nodes)}) {{ {body} }}", **scales)
    assert_matches_reference(model, *({"x": np.arange(n, dtype="float32")[None]} for n in (7, 10, 33)))


def test_resize_of_a_long_signal_does_not_overflow_its_indices():
    x = np.arange(160_001, dtype="float32")[None]
    model = one_node_model("Resize", [(1, "n")], [None, None, ints(1, 48_002)], nearest_mode="floor")
    with compiled(model) as loaded:
        y = loaded.run({"x": x})["y"]
    expected = ((2 * np.arange(48_002) + 1) * 160_001 - 48_002) // (2 * 48_002)
    assert_close(y, x[:, expected])


def test_reflection_may_be_longer_than_the_axis():
    x = random_array((3,))
    with compiled(one_node_model("Pad", [x], [ints(7, 8)], mode="reflect")) as loaded:
        assert_close(loaded.run({"x": x})["y"], np.pad(x, (7, 8), "reflect"))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (row("MaxPool", [(1, 1, 2, 5)], kernel_shape=[4, 3]), "window of 4 is larger"),
        (row("MaxPool", [PICTURE], kernel_shape=[3]), "do not fit an input of 2 spatial axes"),
        (row("Resize", [PICTURE], [None, floats(1, 1, 2, 2)], mode="area"), "mode is 'area'"),
        (row("Resize", [PICTURE, None, floats(1, 1, -2, 2)]), "scales must be positive"),
        (row("Pad", [(0,)], [ints(1, 1)], mode="edge"), "empty axis cannot be padded"),
        (row("SpaceToDepth", [PICTURE], blocksize=2), "5 is not a multiple of the block size"),
        (row("RoiAlign", [PICTURE, REGIONS[:1], ints(2)]), "batch index is out of range"),
    ],
)
def test_is_refused(case, reason):
    assert_row_is_refused(case, reason)
