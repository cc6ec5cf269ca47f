import numpy as np
import pytest

from tests.support import model_from_text, random_array
from webgpu_compile.compiler.tools.checking.comparison import compare
from webgpu_compile.compiler.tools.checking.tolerance import QUANTISED, SIXTEEN_BITS, Tolerance, tolerance_for

NAN, INF, LOWEST = np.nan, np.inf, float(np.finfo("float32").min)


@pytest.mark.parametrize(
    "actual, expected, fault",
    [
        ([100, 0.005], [100, 0], None),
        ([1000, 0.262], [1000, 1], "at [1] it is 0.262, and onnxruntime has 1"),
        ([1e9, 0.262], [1e9, 1], "at [1]"),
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
    assert compare(np.array([2**62]), np.array([2**62 + 1]), Tolerance()).fault
    assert compare(np.zeros(1, "int32"), np.zeros(1, "int64"), Tolerance()).fault == "its type is int32, not int64"


@pytest.mark.parametrize("tolerance", [Tolerance(), SIXTEEN_BITS, QUANTISED])
@pytest.mark.parametrize(
    "shape, part",
    [
        ((1, 84, 300), np.s_[:, 4:]),  # a detector's scores beside its boxes
        ((1, 300, 84), np.s_[..., 4:]),
        ((300, 5), np.s_[:, 4]),
        ((2000, 64), np.s_[1234]),
        ((100, 4), np.s_[7]),
        ((1, 8, 20, 20), np.s_[:, 3]),
    ],
)
def test_a_wrong_part_does_not_hide_beside_larger_ones(shape, part, tolerance):
    expected = random_array(shape) * 640
    expected[part] /= 6400
    actual = expected * (1 + tolerance.rtol / 4 * np.tanh(random_array(shape, seed=1)))
    assert compare(actual, expected, tolerance).fault is None
    actual[part] *= -1
    assert compare(actual, expected, tolerance).fault


@pytest.mark.parametrize("shape", [(1, 1000), (4, 30000), (50, 384), (1, 16, 40, 40)])
@pytest.mark.parametrize("least", [-np.inf, 0])
def test_sums_that_cancel_may_keep_their_rounding(shape, least):
    exact = random_array(shape)
    rounded = exact + random_array(shape, seed=1) * np.float32(2e-6)
    assert compare(rounded.clip(least), exact.clip(least), Tolerance()).fault is None


@pytest.mark.parametrize("scale, error, passes", [(1, 0.01, True), (1, 0.1, False), (1.2, 0, False), (0, 0, False)])
def test_the_references_noise_excuses_only_errors_of_its_size(scale, error, passes):
    expected, noise, other = (random_array((4, 128), seed=seed) for seed in range(3))
    found = compare(expected * scale + other * error, expected, Tolerance(), [expected + noise / 100])
    assert (found.fault is None) == passes


@pytest.mark.parametrize("dtype, passes", [("int64", False), ("int32", False), ("uint8", True)])
def test_only_8_bit_levels_may_be_a_step_off(dtype, passes):
    expected = np.arange(200).astype(dtype)
    assert (compare(expected + 1, expected, QUANTISED).fault is None) == passes
    assert compare(expected[::-1], expected, QUANTISED).fault


@pytest.mark.parametrize(
    "text, tolerance",
    [
        ("(float[3] x) => (y) { y = Relu(x) }", Tolerance()),
        ("(float16[3] x) => (y) { y = Relu(x) }", SIXTEEN_BITS),
        ("(float[3] x) => (y) { y, s, z = DynamicQuantizeLinear(x) }", QUANTISED),
    ],
)
def test_the_tolerance_suits_the_model(text, tolerance):
    assert tolerance_for(model_from_text(text)) == tolerance
