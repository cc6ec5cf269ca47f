"""Sorts, scans, scatters and suppression: with ties, with nothing found, and at sizes that take several passes."""

import numpy as np
import pytest

from tests.frontend.onnx.ops.checks import assert_row_is_refused, assert_row_matches, floats, ints, row, tied
from tests.support import assert_close, assert_matches_reference, compiled, one_node_model, random_array

REPEATED = ints(1, -1, 1, 0, -4, 1)


@pytest.mark.parametrize(
    "case",
    [
        row("ArgMax", [tied((3, 5000))], axis=1, select_last_index=1),
        row("ArgMin", [tied((700, 3), "int32")], keepdims=0, opset=7),
        row("Hardmax", [tied((2, 3, 4))], opset=11),
        row("Hardmax", [tied((2, 9, 4))], axis=1),
        row("TopK", [tied((3, 40, 2), "int64")], [ints(17)], axis=1, largest=0, outputs=2),
        row("TopK", [floats(0.0, -0.0, -np.inf, 0.0, np.inf, -1e-30)], [ints(6)], outputs=2),
        row("TopK", [(2, 5)], [ints(0)], outputs=2),
        row("TopK", [(2, 300)], k=3, opset=7, outputs=2),
        row("NonZero", [tied((3, 1, 5))]),
        row("NonZero", [np.zeros((2, 3), "bool")]),
        row("NonZero", [("n", 2)], sizes=({"n": 0}, {"n": 3})),
        row("Compress", [(4, "n"), ints(1, 0, 1, dtype="bool")], axis=0),
        row("Compress", [(2, 3), ints(0, 0, dtype="bool")]),
        row("Unique", [tied((3000,), "int64")], outputs=4, sorted=0),
        row("Unique", [random_array((2, 30, 2), "bool").astype("float32")], outputs=4, axis=1),
        row("Unique", [("n",)], sizes=({"n": 1}, {"n": 300}), outputs=4),
        row("CumSum", [tied((3, 5000), "int64")], [np.array(1)], exclusive=1, reverse=1),
        row("CumSum", [("n", 3)], [np.array(0)], sizes=({"n": 0}, {"n": 1}, {"n": 70})),
        row("CumSum", [tied((300, 20))], [np.array(-1)]),
        row("GatherElements", [(4, 3), ints([-1, 2], [0, -4])]),
        row("GatherND", [(2, 4, "n"), ints([[-1], [2]], [[0], [-4]])], batch_dims=1),
        row("OneHot", [ints([-1, 2], [7, -9]), np.array(4), floats(-1, 3)], axis=1),
        row("Scatter", [(2, 4), ints([-1, 1]), (1, 2)], axis=1, opset=9),
        *(row("ScatterElements", [(4,), REPEATED, (6,)], reduction=each) for each in ("none", "add", "mul", "max")),
        row("ScatterElements", [tied((4,), "int8") * 30, REPEATED, tied((6,), "int8") * 30], reduction="add"),
        row("ScatterElements", [tied((4,), "int64"), REPEATED, tied((6,), "int64")], reduction="mul"),
        row("ScatterElements", [tied((3,)), random_array((100_000,), "int64") % 3, tied((100_000,))], reduction="add"),
        row("ScatterND", [(4, "n"), ints([-1], [1]), (2, "n")], sizes=({"n": 3}, {"n": 0})),
        row("ScatterND", [(4, "n"), REPEATED[:, None], (6, "n")], reduction="min"),
        row("ScatterND", [np.zeros((2, 3), "bool"), ints([1, -1]), np.ones(1, "bool")]),
        row("ReverseSequence", [("n", 3, 2), ints(5, 1, 3)]),
    ],
)
def test_matches_reference(case):
    assert_row_matches(case)


def test_top_k_of_any_length_lists_ties_by_index():
    model = one_node_model("TopK", [(2, "n"), ints(1)], outputs=2)
    runs = [(1, 1), (256, 256), (257, 3), (2049, 2049), (50_000, 50), (50_000, 50_000), (140_000, 300)]
    feeds = ({"x": np.round(random_array((2, n)) * 300), "x1": ints(k)} for n, k in runs)
    assert_matches_reference(model, *feeds)


def test_non_zero_of_millions():
    assert_matches_reference(one_node_model("NonZero", [np.zeros((1500, 2000), "bool")]))


def test_running_sum_of_any_length():
    model = one_node_model("CumSum", [tied((2, 1), "int32")], [np.array(1)])
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "n"
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "n"
    assert_matches_reference(model, *({"x": tied((2, n), "int32")} for n in (7, 2048, 2049, 600_000)))


@pytest.mark.parametrize("center_point_box", [0, 1])
def test_suppression_of_many_boxes(center_point_box):
    operands = [(2, "n", 4), (2, 2, "n"), ints(1), floats(0), floats(0)]
    model = one_node_model("NonMaxSuppression", operands, center_point_box=center_point_box)

    def feed(count, most, overlap, floor):
        generator = np.random.default_rng(count)
        starts, sides = generator.uniform(0, 100, (2, count, 2)), generator.uniform(2, 12, (2, count, 2))
        boxes = np.concatenate([starts, sides if center_point_box else starts - sides], 2).astype("float32")
        scores = generator.integers(0, 500, (2, 2, count)).astype("float32")
        return {"x": boxes, "x1": scores, "x2": ints(most), "x3": floats(overlap), "x4": floats(floor)}

    runs = [(5, 9, 0.5, 600), (300, 2**63 - 1, 0.1, 100), (3000, 270, 0.3, -1), (8400, 8400, 0.2, 50), (9, 0, 0.5, 0)]
    assert_matches_reference(model, *(feed(*each) for each in runs))


def test_suppression_follows_a_long_chain_of_overlaps():
    """Each box overlaps only the next, so whether the last stays depends on all before it."""
    left = np.arange(600, dtype="float32")
    boxes = np.stack([0 * left, left, 0 * left + 1, left + 2], 1)[None]
    model = one_node_model("NonMaxSuppression", [boxes, (1, 1, 600)], [ints(600), floats(0.3)])
    with compiled(model) as loaded:
        assert_close(loaded.run({"x": boxes, "x1": -left[None, None]})["y"][:, 2], np.arange(0, 600, 2))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (row("TopK", [("n",), ints(6)], outputs=2), "k is 6, but the axis has 5"),
        (row("ArgMax", [(0,)]), "empty axis has no extreme"),
        (row("GatherElements", [(4,), ints(0, -5)]), "index is out of range"),
        (row("GatherND", [(4, 2), ints([1, 2])]), "index is out of range"),
        (row("ScatterElements", [(4,), ints(4), (1,)], reduction="add"), "index is out of range"),
        (row("ScatterND", [(4, 2), ints([-5]), (1, 2)]), "index is out of range"),
        (row("ReverseSequence", [(2, 1), ints(3)]), "sequence length is out of range"),
        (row("CumSum", [ints(2**30, 2**30, -(2**30))], [np.array(0)]), "does not fit"),
        (row("ScatterElements", [ints(2**30), ints(0), ints(2**30)], reduction="add"), "does not fit"),
    ],
)
def test_is_refused(case, reason):
    assert_row_is_refused(case, reason)
