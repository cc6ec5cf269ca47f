"""SwiftShader, Chromium's adapter where there is no GPU, takes liberties that lavapipe does not."""

import numpy as np
import pytest

from tests.frontend.onnx.ops import test_special_values as special_values
from tests.support import assert_matches_reference, one_node_model
from webgpu_compile import runtime


@pytest.fixture(autouse=True)
def _in_node(node, monkeypatch):
    monkeypatch.setattr(runtime, "load", node.load)


def test_exp_and_log_outside_their_domains():
    special_values.test_functions_of_special_values()
    special_values.test_nan_passes_through_rows(6)


def test_suppression_compiles():
    starts = np.float32([[[0, 0], [0.1, 0], [5, 5], [5, 5.1], [9, 9]]])
    boxes, scores = np.concatenate([starts, starts + 1], 2), np.float32([[[1, 2, 5, 4, 3]]])
    model = one_node_model("NonMaxSuppression", [boxes, scores], [np.int64([5]), np.float32([0.5])])
    assert assert_matches_reference(model, {"x": boxes, "x1": scores})["y"][:, 2].tolist() == [2, 4, 1]
