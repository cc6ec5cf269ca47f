"""The matmul and convolution families against numpy."""

import dataclasses
import functools
import itertools
import math
import random

import numpy as np
import pytest

from tests.kernels.products import Conv, Matmul
from tests.support.plans import run_plan
from webgpu_compile.compiler.devices.local.trials import LocalTrials
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.ir.evaluate import evaluate
from webgpu_compile.compiler.kernels import registry
from webgpu_compile.compiler.kernels.family import Workload
from webgpu_compile.compiler.kernels.matmul.plans import plan_product
from webgpu_compile.compiler.kernels.matmul.product import product_of
from webgpu_compile.compiler.kernels.matmul.search import knobs_of
from webgpu_compile.compiler.kernels.matmul.tiling import Tiling
from webgpu_compile.compiler.target import DEFAULT, DESKTOP, Target

B, M, N, K = map(expr.symbol, "BMNK")

# No side is a multiple of a tile, and each operand lies both ways.
MATMULS = [
    Matmul(2, 37, 70, 133),
    Matmul(1, 68, 36, 200, "ab"),
    Matmul(3, 33, 18, 77, "a"),
    Matmul(1, 21, 44, 260, "bo"),
    Matmul(1, 64, 64, 256),
    Matmul(1, 7, 24, 160, weights="int4"),
]
DEPTHWISE = [
    Conv((2, 9, 11, 12), 12, groups=12),
    Conv((1, 10, 7, 6), 6, (3, 2), (2, 1), (1, 2), (0, 1, 2, 0), groups=6),
    Conv((1, 7, 9, 5), 10, strides=(2, 2), groups=5, channels_first="xo"),
]
WINOGRAD = [
    Conv((2, 9, 13, 20), 24),
    Conv((1, 11, 6, 17), 19, pads=(0, 2, 1, 0), channels_first="xo"),
    Conv((1, 7, 8, 18), 16, pieces=3),
]
AWKWARD = {"tiled": MATMULS, "direct": MATMULS, "depthwise": DEPTHWISE, "winograd": WINOGRAD}


def check(case, plan, sizes=None, device=None):
    arrays, expected = case.data(sizes or {})
    found = run_plan(plan, arrays, sizes, device)["out"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max(initial=0))


def best_of(name, work):
    return next(each for each in registry.candidates(work) if each.family.name == name)


def compile_time(knobs):
    """Roughly, on a software adapter."""
    unrolled = math.prod(knobs.get(name, 1) for name in ("thread_m", "thread_n", "thread_k"))
    return 150 + unrolled + 4 * knobs.get("tile", 0) ** 3


@functools.cache
def covering(name, strength):
    """A few cases and settings among which each valid combination of `strength` knob values occurs."""
    family, chooser = registry.families()[name], random.Random(0)
    works = [Workload(case.kernel(), DEFAULT) for case in AWKWARD[name]]
    pool = []
    for _ in range(5000 if strength == 1 else 20000):
        number = chooser.randrange(len(works))
        knobs = {knob: chooser.choice(values) for knob, values in family.knobs.items()}
        if registry.refusal(works[number], family, knobs) is None:
            pool.append((number, knobs, set(itertools.combinations([("case", number), *knobs.items()], strength))))
    missing, chosen = set().union(*(combinations for _, _, combinations in pool)), []
    while missing:
        number, knobs, combinations = max(pool, key=lambda each: len(each[2] & missing) / compile_time(each[1]))
        missing -= combinations
        chosen.append((AWKWARD[name][number], knobs))
    return chosen


@pytest.mark.parametrize("strength", [1, pytest.param(2, marks=pytest.mark.models)], ids=["values", "pairs"])
@pytest.mark.parametrize("name", AWKWARD)
def test_every_knob(name, strength):
    family, settings = registry.families()[name], covering(name, strength)
    for knob, values in family.knobs.items():
        assert {knobs[knob] for _, knobs in settings} == set(values)
    for case, knobs in settings:
        print(case, knobs)
        check(case, family.plan(Workload(case.kernel(), DEFAULT), knobs))


@pytest.mark.parametrize("name", ["tiled", "direct"])
@pytest.mark.parametrize("case", [
    Matmul(1, 1, 1, 1),
    Matmul(1, 5, 7, 0),
    Matmul(1, 0, 7, 3),
    Matmul(2, 3, 0, 3),
    Matmul(1, 1, 1000, 515),
    Matmul(1, 130, 3, 40, "o"),
    Matmul(1, 2, 72, 96, weights="int4"),
    Matmul(1, 9, 35, 70, weights="int8"),
    Matmul(1, 1, 40, 64, "b", weights="float16"),
    Matmul(2, 19, 44, 50, weights="float16"),
    Conv((2, 9, 11, 8), 12),
    Conv((1, 5, 6, 24), 8, pieces=3),
    Conv((1, 20, 17, 3), 10, (7, 7), (2, 2), pads=(3, 3, 3, 3), channels_first="x"),
    Conv((1, 12, 10, 16), 3, channels_first="o"),
    Conv((1, 8, 12, 4), 9, (2, 3), (1, 2), (3, 1), (0, 2, 1, 0), channels_first="xo"),
    Conv((2, 6, 7, 24), 16, groups=2),
    Conv((1, 6, 7, 15), 6, groups=3),
    Conv((1, 1, 50, 1), 5, (1, 16), (1, 4), pads=(0, 0, 0, 0)),
], ids=repr)  # fmt: skip
def test_shapes_and_layouts(case, name):
    check(case, best_of(name, Workload(case.kernel(), DEFAULT)).plan(Workload(case.kernel(), DEFAULT)))


def test_a_depthwise_window_too_large_to_unroll():
    case = Conv((1, 9, 14, 8), 8, (11, 13), pads=(5, 6, 5, 6), groups=8)
    work = Workload(case.kernel(), DEFAULT)
    check(case, best_of("depthwise", work).plan(work))


MATMUL_SIZES = [(1, 1, 1, 1), (2, 67, 35, 130), (1, 4, 8, 0), (0, 3, 3, 3), (1, 0, 3, 3), (3, 5, 260, 9)]
PICTURE_SIZES = [(1, 1, 1, 1), (2, 13, 6, 1), (1, 5, 19, 0), (0, 3, 3, 1), (1, 0, 4, 2)]


@pytest.mark.parametrize("name, case, changed, all_sizes", [
    ("tiled", Matmul(B, M, N, K), {"splits": 3}, MATMUL_SIZES),
    ("tiled", Matmul(B, M, N, K, "ab"), {"splits": 1}, MATMUL_SIZES),
    ("direct", Matmul(B, M, N, K), {"splits": 1}, MATMUL_SIZES),
    ("direct", Matmul(B, M, N, K, "ab"), {"splits": 2}, MATMUL_SIZES),
    ("tiled", Conv((B, M, N, 8), 12, pads=(K, 1, 1, K)), {}, PICTURE_SIZES),
    ("depthwise", Conv((B, M, N, 8), 8, pads=(K, 1, 1, K), groups=8), {}, PICTURE_SIZES),
    ("winograd", Conv((B, M, N, 16), 16, pads=(K, 1, 1, K)), {"tile": 4}, PICTURE_SIZES),
])  # fmt: skip
def test_one_plan_serves_every_size(name, case, changed, all_sizes):
    work = Workload(case.kernel(), DEFAULT, {"B": 1, "M": 48, "N": 48, "K": 48})
    best = best_of(name, work)
    plan = best.family.plan(work, best.knobs | changed)
    for sizes in all_sizes:
        check(case, plan, dict(zip("BMNK", sizes, strict=True)))


def test_partial_sums_stay_within_the_binding_limit():
    case, small = Matmul(1, M, 64, 300), Target("small", DEFAULT.limits | {"maxStorageBufferBindingSize": 2**16})
    work = Workload(case.kernel(), small, {"M": 4})
    best = best_of("tiled", work)
    plan = best.family.plan(work, best.knobs | {"splits": 8})
    assert 0 < max(4 * evaluate(words, {"M": 70}) for words in plan.scratch.values()) <= small.binding_bytes
    check(case, plan, {"M": 70})


@pytest.mark.parametrize("height, tile, derived_weights", [(30, 4, True), (M, 2, False)])
def test_winograd_keeps_to_its_scratch_at_any_size(height, tile, derived_weights):
    case = Conv((1, height, 31, 16), 16)
    work = Workload(case.kernel(), DEFAULT, {"M": 4}).on(scratch_bytes=100_000, derived_weights=derived_weights)
    best = best_of("winograd", work)
    plan = best.family.plan(work, best.knobs | {"tile": tile})
    assert sum(4 * evaluate(words, {"M": 3000}) for words in plan.scratch.values()) <= 100_000
    check(case, plan, {"M": 30})


@pytest.mark.parametrize("name, knobs", [
    ("tiled", Tiling(16, 16, 4, thread_m=4, thread_n=4, thread_k=4, buffers=1)),
    ("direct", Tiling(2, 8, 64, thread_m=3, thread_n=4, thread_k=4)),
])  # fmt: skip
def test_larger_workgroups_need_a_larger_target(name, knobs):
    case, family, knobs = MATMULS[0], registry.families()[name], knobs_of(knobs)
    assert "1024 threads" in registry.refusal(Workload(case.kernel(), DEFAULT), family, knobs)
    work = Workload(case.kernel(), DESKTOP)
    assert registry.refusal(work, family, knobs) is None
    check(case, family.plan(work, knobs), device=LocalTrials(limits=DESKTOP.limits))


def test_more_workgroups_than_a_grid_dimension_holds():
    case = Matmul(66_001, 1, 2, 3)
    work = Workload(case.kernel(), DEFAULT)
    plan = best_of("direct", work).plan(work)
    assert plan.dispatches[0].grid[1] > 1
    check(case, plan)


@pytest.mark.parametrize("case, name", [
    (Matmul(1, 2048, 2048, 2048), "tiled"),
    (Matmul(1, 1, 1536, 576, weights="int4"), "direct"),
    (Conv((1, 56, 56, 144), 144, groups=144), "depthwise"),
    (Conv((1, 128, 128, 256), 256), "winograd"),
    (Conv((1, 128, 128, 256), 256, strides=(2, 2)), "tiled"),
], ids=repr)  # fmt: skip
def test_the_untuned_family(case, name):
    assert registry.candidates(Workload(case.kernel(), DEFAULT))[0].family.name == name


@pytest.mark.parametrize("tile", [2, 4, 6])
def test_winograd_keeps_special_values_to_the_windows_that_hold_them(tile):
    case = Conv((1, 13, 14, 18), 16)
    work = Workload(case.kernel(), DEFAULT)
    arrays, expected = case.data({})
    for (y, x, c), value in {(0, 0, 17): np.nan, (5, 7, 2): np.inf, (12, 3, 0): -np.inf}.items():
        arrays["a"][0, y, x, c] = value
        for ky, kx in np.ndindex(3, 3):
            if 0 <= y + 1 - ky < 13 and 0 <= x + 1 - kx < 14:
                expected[0, y + 1 - ky, x + 1 - kx] += value * arrays["b"][ky, kx, c]
    best = best_of("winograd", work)
    found = run_plan(best.family.plan(work, best.knobs | {"tile": tile}), arrays)["out"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("tile", [2, 4, 6])
@pytest.mark.parametrize("sentinel", [-1e9, -3e30])
def test_winograd_keeps_a_huge_value_from_its_neighbours(tile, sentinel):
    case = Conv((1, 13, 14, 18), 16)
    work = Workload(case.kernel(), DEFAULT)
    arrays, expected = case.data({})
    arrays["a"][0, 5, 7, 2] = sentinel
    best = best_of("winograd", work)
    found = run_plan(best.family.plan(work, best.knobs | {"tile": tile}), arrays)["out"].copy()
    found[0, 4:7, 6:9] = expected[0, 4:7, 6:9]  # the windows that hold it
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("shape", [(128, 384, 1536), (1, 1280, 1280), (1024, 640, 640)])
def test_float16_weights_keep_the_untuned_choice(shape):
    single, half = (
        registry.candidates(Workload(Matmul(1, *shape, weights=dtype).kernel(), DEFAULT))[0]
        for dtype in ("float32", "float16")
    )
    assert (half.family, half.knobs) == (single.family, single.knobs)


@pytest.mark.parametrize("slices, rows, buffers", [(1, 3, 1), (2, 5, 1), (2, 7, 0)])
def test_a_long_epilogue_is_written_once(slices, rows, buffers):
    case = MATMULS[0]
    kernel = case.kernel()
    write = dataclasses.replace(kernel.writes["out"], value=expr.apply("tanh", kernel.writes["out"].value / 16.0))
    product = product_of(dataclasses.replace(kernel, writes={"out": write}))
    plan = plan_product(product, Tiling(8, 8, slices, thread_m=rows, thread_n=4, thread_k=4, buffers=buffers), DEFAULT)
    assert plan.dispatches[0].source.count("store(layer,") == 1
    arrays, expected = case.data({})
    np.testing.assert_allclose(run_plan(plan, arrays)["out"], np.tanh(expected / 16), rtol=0, atol=1e-5)
