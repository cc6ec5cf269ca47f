"""The families that multiply in float16 or on matrix units, against numpy in float64."""

import dataclasses

import numpy as np
import pytest

from tests.kernels.matrix_emulation import emulated
from tests.kernels.products import Conv, Matmul
from tests.kernels.test_attention import attention
from tests.support.plans import run_plan
from tests.support.web.features import LAVAPIPE_UNIT
from webgpu_compile.compiler.gpu_classes import AMD_UNIT, APPLE_UNIT, DISCRETE, NVIDIA_UNIT, PHONE
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.kernels import registry
from webgpu_compile.compiler.kernels.family import Workload
from webgpu_compile.compiler.target import DEFAULT

B, M, N, K = map(expr.symbol, "BMNK")
OPERANDS = {"a", "a1", "a2", "b", "in0", "in1", "in2"}


def in_halves(kernel, storage="float16"):
    buffers = {name: storage if name in OPERANDS and own == "float32" else own for name, own in kernel.buffers.items()}
    return dataclasses.replace(kernel, buffers=buffers, half_products=True)


def stored(arrays, kernel):
    def halves(array):
        return np.pad(array.astype("float16").ravel(), (0, 8 - array.size % 8))

    return {name: halves(each) if kernel.buffers[name] == "float16" else each for name, each in arrays.items()}


def planned(name, kernel, changed, gpu=DISCRETE, sizes=None):
    work = Workload(kernel, DEFAULT, sizes or {}).on(gpu=dataclasses.replace(gpu, matrix_units=(LAVAPIPE_UNIT,)))
    best = next(each for each in registry.candidates(work) if each.family.name == name)
    knobs = best.knobs | changed
    assert registry.refusal(work, best.family, knobs) is None
    plan = best.family.plan(work, knobs)
    return dataclasses.replace(plan, features=best.features)


def check(case, kernel, plan, device, sizes=None):
    arrays, expected = case.data(sizes or {})
    found = run_plan(plan, stored(arrays, kernel), sizes, device)["out"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-3 * np.abs(expected).max(initial=0))


def blocking(*values):
    return dict(zip(("parts_m", "parts_n", "own_m", "own_n", "depth", "buffers", "splits"), values, strict=True))


# No side is a multiple of a tile, each operand lies both ways, and some are whole vectors of float16.
# Lavapipe's time to compile grows faster than own_m * own_n * depth, so a large one of those comes with small others.
PRODUCTS = [
    (Matmul(2, 37, 70, 133), "float32", blocking(2, 2, 1, 2, 1, 1, 1)),
    (Matmul(1, 72, 40, 200, "ab"), "float16", blocking(4, 1, 1, 4, 1, 2, 3)),
    (Matmul(3, 33, 18, 77, "a"), "float16", blocking(1, 4, 4, 1, 1, 1, 2)),
    (Matmul(1, 21, 44, 260, "bo"), "float16", blocking(4, 4, 1, 1, 8, 2, 1)),
    (Matmul(1, 70, 24, 160, weights="int4"), "float16", blocking(8, 1, 1, 1, 4, 1, 1)),
    (Conv((2, 9, 11, 24), 16, pieces=3), "float16", blocking(2, 2, 2, 2, 2, 2, 1)),
    (Conv((1, 20, 17, 3), 10, (7, 7), (2, 2), channels_first="x"), "float16", blocking(1, 1, 2, 1, 1, 1, 1)),
]  # fmt: skip


@pytest.mark.parametrize("name", ["tiled_f16", "direct_f16"])
@pytest.mark.parametrize("number", range(len(PRODUCTS)))
def test_products_in_halves(number, name, request):
    """Half of them run through Tint, and the rest through naga."""
    case, storage, _ = PRODUCTS[number]
    kernel = in_halves(case.kernel(), storage)
    device = request.getfixturevalue("featured_trials") if (number + len(name)) % 2 else None
    check(case, kernel, planned(name, kernel, {}, PHONE), device)


@pytest.mark.parametrize("name", ["tiled", "direct"])
def test_float16_operands_need_no_feature(name):
    for case, *_ in PRODUCTS[1::2]:
        kernel = in_halves(case.kernel())
        plan = planned(name, kernel, {}, PHONE)
        assert not plan.features
        check(case, kernel, plan, None)


@pytest.mark.parametrize("scale", [300.0, 1e-3, 3e-5], ids=["overflow", "subnormal", "vanishing"])
@pytest.mark.parametrize(
    ("name", "changed"),
    [("tiled_f16", {"splits": 2}), ("direct_f16", {"threads_m": 4, "threads_n": 4, "slices": 4, "thread_k": 8})],
)
def test_sums_outside_float16_are_right(name, changed, scale):
    case = Matmul(1, 13, 22, 150)
    kernel = in_halves(case.kernel())
    arrays, _ = case.data({})
    arrays |= {name: (arrays[name] * scale).astype("float16") for name in "ab"}
    arrays |= {name: np.zeros_like(arrays[name]) for name in ("bias", "residual")}
    expected = arrays["a"].astype("float64") @ arrays["b"].reshape(150, 22).astype("float64")
    found = run_plan(planned(name, kernel, changed, PHONE), stored(arrays, kernel))["out"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("case", "storage", "knobs"), PRODUCTS, ids=repr)
def test_products_on_matrices(case, storage, knobs, featured_trials):
    kernel = in_halves(case.kernel(), storage)
    check(case, kernel, planned("matrices", kernel, knobs), featured_trials)


def test_subgroups_narrower_than_planned_and_every_size(featured_trials):
    case = Matmul(B, M, N, K)
    kernel = in_halves(case.kernel())
    plan = planned("matrices", kernel, blocking(2, 1, 2, 2, 1, 1, 2) | {"width": 32}, sizes=dict.fromkeys("BMNK", 48))
    for sizes in [(1, 1, 1, 1), (2, 67, 35, 130), (1, 4, 8, 0), (0, 3, 3, 3), (3, 5, 60, 9)]:
        check(case, kernel, plan, featured_trials, dict(zip("BMNK", sizes, strict=True)))


@pytest.mark.parametrize(
    ("unit", "case"),
    [
        (NVIDIA_UNIT, Matmul(1, 72, 40, 56, "ab")),
        (AMD_UNIT, PRODUCTS[0][0]),
        (APPLE_UNIT, PRODUCTS[0][0]),
        (APPLE_UNIT, PRODUCTS[1][0]),
    ],
    ids=repr,
)
def test_products_on_other_units_by_emulation(unit, case):
    kernel = in_halves(case.kernel())
    plan = planned("matrices", kernel, blocking(2, 1, 2, 16 // unit.side, 1, 1, 1) | unit._asdict())
    check(case, kernel, emulated(plan, unit), None)


def check_attention(case, knobs, device=None, unit=None):
    kernel = in_halves(case.work.kernel)
    knobs = {"parts": 2, "own": 1, "tile": 16, "splits": 1} | knobs | (unit._asdict() if unit else {})
    plan = planned("attention_in_matrices", kernel, knobs, sizes=case.work.sizes)
    found = run_plan(emulated(plan, unit) if unit else plan, stored(case.buffers, kernel), case.work.sizes, device)
    np.testing.assert_allclose(found["out0"].reshape(case.expected.shape), case.expected, rtol=0, atol=0.02)


@pytest.mark.parametrize(("sizes", "options", "knobs"), [
    ((1, 2, 37, 131, 18), {}, {"splits": 3}),
    ((1, 1, 40, 100, 8), {"scale": 2.0, "channels": 24}, {}),
    ((1, 1, 40, 100, 8), {"scale": 2.0}, {"parts": 1, "own": 2, "width": 32}),
    ((2, 6, 21, 45, 8), {"key_heads": 3, "causal_offset": 24, "dynamic": {"b": 2, "q": 21, "k": 45}}, {"splits": 2}),
    ((1, 1, 19, 23, 7), {"channels": 5, "bias": -3.4028235e38, "softcap": 3.0}, {}),
    ((1, 1, 9, 33, 4), {"bias": -np.inf, "zero_masked_rows": True, "causal_offset": -2}, {"tile": 32}),
])  # fmt: skip
def test_attention_on_matrices(sizes, options, knobs, featured_trials):
    check_attention(attention(*sizes, **options), knobs, featured_trials)


@pytest.mark.parametrize("unit", [NVIDIA_UNIT, APPLE_UNIT], ids=repr)
def test_attention_on_other_units_by_emulation(unit):
    check_attention(attention(1, 1, 37, 70, 24, scale=1.0), {}, unit=unit)
