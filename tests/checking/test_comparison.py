import numpy as np
import pytest

from tests.support import random_array
from webgpu_compile.compiler.checking.comparison import Tolerance, compare
from webgpu_compile.compiler.params.tolerance import CosineLimit

NAN, INF, LOWEST = np.nan, np.inf, float(np.finfo("float32").min)


@pytest.mark.parametrize(
    "actual, expected, fault",
    [
        ([100, 0.05], [100, 0], None),
        ([100, 0.5], [100, 0], "at [1] it is 0.5, and onnxruntime has 0"),
        ([NAN, INF, -INF], [NAN, INF, -INF], None),
        ([1, NAN], [1, 2], "at [1] it is nan"),
        ([1, 2], [1, NAN], "onnxruntime has nan"),
        ([INF], [-INF], "it is inf"),
        ([LOWEST, 1], [LOWEST, 2], "at [1] it is 1"),  # a mask does not widen the tolerance
        ([0, 1], [LOWEST, 1], "at [0] it is 0"),
        ([[1]], [1], "its shape is [1, 1], not [1]"),
        ([], [], None),
        (1, 2, "it is 1"),
    ],
)
def test_floats(actual, expected, fault):
    found = compare(np.array(actual, "float32"), np.array(expected, "float32"), Tolerance()).fault
    assert found is None if fault is None else fault in found


def test_integers_and_types_are_exact():
    assert compare(np.array([10**6, 1]), np.array([10**6, 2]), Tolerance()).fault
    assert compare(np.zeros(1, "int32"), np.zeros(1, "int64"), Tolerance()).fault == "its type is int32, not int64"


@pytest.mark.parametrize("scale, noise, passes", [(1, 0.05, True), (1, 0.5, False), (2, 0, False), (0, 0, False)])
def test_cosine(scale, noise, passes):
    expected = random_array((4, 128))
    actual = expected * scale + random_array((4, 128), seed=1) * noise
    assert (compare(actual, expected, Tolerance(cosine=CosineLimit("a test", 0.99))).fault is None) == passes


@pytest.mark.parametrize("dtype, passes", [("int64", False), ("int32", False), ("bool", False), ("uint8", True)])
def test_a_cosine_does_not_excuse_ids_or_flags(dtype, passes):
    expected = np.full(1000, 200).astype(dtype)
    actual = np.append(expected[1:], 0).astype(dtype)
    assert (compare(actual, expected, Tolerance(cosine=CosineLimit("a test", 0.99))).fault is None) == passes
