import numpy as np
import pytest

from tests.kernels.dense import Dense, all_knob_values


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype("float32")


def softmax(x, log=False, **options):
    shifted = x.astype("float64") - x.max(1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return Dense("softmax", {"x": ("row k", x)}, logs if log else np.exp(logs), {"log": log}, **options)


def norm(x, centered=True, **options):
    d = x.astype("float64") - centered * x.mean(1, keepdims=True, dtype="float64")
    expected = d / np.sqrt((d * d).mean(1, keepdims=True) + 1e-5)
    return Dense("norm", {"x": ("row k", x)}, expected, {"centered": centered, "epsilon": 1e-5}, **options)


def reduce(x, combiner, **options):
    expected = getattr(np, combiner)(x.astype("float64"), axis=1)
    return Dense("reduce", {"x": ("row k", x)}, expected, {"combiner": combiner}, **options)


def moments(x, groups, **options):
    grouped = x.astype("float64").reshape(*x.shape[:2], groups, -1)
    expected = np.stack([grouped.mean((1, 3)), 1 / np.sqrt(grouped.var((1, 3)) + 1e-5)], -1)
    return Dense("moments", {"x": ("n position c", x)}, expected, {"groups": groups, "epsilon": 1e-5}, **options)


@pytest.mark.parametrize(
    "case",
    [
        lambda: softmax(normal(37, 131) * 30),
        lambda: norm(normal(37, 131) + 3),
        lambda: reduce(normal(5, 2999) + 1, "sum"),
        lambda: moments(normal(2, 301, 66) + 5, 3),
    ],
)
def test_every_knob_value(case):
    dense = case()
    assert dense.check(every_knob=True) >= all_knob_values(dense.work.kernel.kind)


@pytest.mark.parametrize(
    "case",
    [
        lambda: softmax(normal(9, 70) - 1000, log=True, dynamic={"rows": 9, "length": 70}),
        lambda: softmax(np.array([[-3.4028235e38] * 3, [0, -np.inf, -3.4028235e38]], "float32")),
        lambda: softmax(normal(300, 21), reversed_layout=True),
        lambda: norm(normal(3, 384), centered=False),
        lambda: norm(normal(2, 8197), dynamic={"length": 8197}),  # more than registers hold
        lambda: reduce(-abs(normal(7, 133)) - 1, "max"),  # padding with zeros would win
        lambda: reduce(abs(normal(130, 49)) + 1, "min", reversed_layout=True),
        lambda: reduce(1 + normal(3, 77) / 50, "prod", dynamic={"length": 77}),
        lambda: reduce((normal(3, 501) * 1e5).astype("int32"), "sum"),
        lambda: moments(normal(1, 999, 6), 6, reversed_layout=True, dynamic={"positions": 999}),
    ],
)
def test_matches_numpy(case):
    case().check()


def test_variance_survives_a_large_mean():
    moments(normal(1, 2000, 8) + 3000, 2).check(rtol=1e-3)
