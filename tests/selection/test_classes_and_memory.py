"""Which variants each class of GPU and each memory plan gets, and that all of them are right."""

import dataclasses
import functools
import math
import re

import pytest

from tests.kernels.products import Matmul
from tests.support import assert_close, model_from_text, random_array, random_inputs, reference_outputs, run_cli
from tests.support.web import bundles
from webgpu_compile.compiler.gpu_classes import CLASSES, DISCRETE, class_of
from webgpu_compile.compiler.ir.expr import symbol
from webgpu_compile.compiler.kernels import registry
from webgpu_compile.compiler.kernels.family import Workload
from webgpu_compile.compiler.selection import by_size, memory_plans
from webgpu_compile.compiler.target import DEFAULT
from webgpu_compile.runtime import DeviceError, InputError, load
from webgpu_compile.runtime.bundle import MEMORY_PLANS, read_description
from webgpu_compile.runtime.commands import Opcode, split_commands
from webgpu_compile.runtime.device import Device
from webgpu_compile.runtime.host import HostProgram

EXTRA_BYTES = 3_000_000  # in place of 256 MB


@functools.cache
def convolutions():
    layers = " ".join(f"x{i + 1} = Conv<pads=[1,1,1,1]>(x{i}, w{i})" for i in range(4))
    weights = {f"w{i}": random_array((64, 64, 3, 3), seed=i) / 24 for i in range(4)}
    return model_from_text(f"(float[1,64,48,48] x0) => (x4) {{ {layers} }}", **weights)


@functools.cache
def built(*classes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory_plans, "DEFAULT_EXTRA_BYTES", EXTRA_BYTES)
        return bundles.build(convolutions(), gpu_classes=classes)


def traits_of(vendor, plan):
    return {f"adapter:{vendor}", *(f"memory:{each}" for each in MEMORY_PLANS[: MEMORY_PLANS.index(plan) + 1])}


def first_lists(folder, vendor, plan, shape):
    """The commands with which such a device loads the bundle, and those of a run."""
    host = HostProgram(folder, read_description(folder), traits_of(vendor, plan).__contains__)
    return host.prepare(0), host.start(0, b"".join(size.to_bytes(8, "little") for size in shape))


def needs(folder, vendor, plan, side=48):
    """The hashes of the shaders that such a device fetches, and its bytes of derived weights and activations."""
    description = read_description(folder)
    prepared, run = first_lists(folder, vendor, plan, (1, 64, side, side))
    compiled = [operands[0] for code, operands in split_commands(prepared.commands) if code == Opcode.COMPILE]
    return {description.shaders[each].sha256 for each in compiled}, sum(map(max, prepared.sizes, run.sizes))


@pytest.mark.parametrize(
    "vendor, name",
    [("nvidia", "discrete"), ("arm", "phone"), ("qualcomm", "phone"), ("apple", "integrated"), ("", "integrated")],
)
def test_a_device_fetches_just_what_a_bundle_for_its_class_alone_holds(vendor, name):
    assert class_of(f"{vendor}/model").name == name
    for plan in MEMORY_PLANS:
        assert needs(built(), vendor, plan)[0] == needs(built(name), vendor, plan)[0]


def test_the_classes_differ_and_modest_ones_have_small_tiles():
    for gpu in CLASSES:
        variants = [each for kernel in read_description(built(gpu.name)).kernels for each in kernel.variants]
        assert all(each.knobs["thread_m"] * each.knobs["thread_n"] <= gpu.most_sums for each in variants)
    assert len({frozenset(needs(built(), vendor, "lean")[0]) for vendor in ("nvidia", "arm", "intel")}) == 3


def test_the_balanced_plan_keeps_its_allowance():
    lean, balanced, hungry = (needs(built(), "intel", plan)[1] for plan in MEMORY_PLANS)
    assert lean < balanced <= lean + EXTRA_BYTES < hungry


def test_the_balanced_plan_serves_devices_without_matrix_units_too(monkeypatch):
    monkeypatch.setattr(memory_plans, "DEFAULT_EXTRA_BYTES", allowance := 30_000_000)
    layers = "a = Conv(x, wider) b = Conv<pads=[1,1,1,1]>(a, w) y = Conv(b, narrower)"
    shapes = {"wider": (256, 64, 1, 1), "w": (256, 256, 3, 3), "narrower": (64, 256, 1, 1)}
    weights = {name: random_array(shape) / 16 for name, shape in shapes.items()}
    model = model_from_text(f"(float[1,64,128,128] x) => (y) {{ {layers} }}", **weights)
    folder = bundles.build(model, gpu_classes="discrete", compute="f16")
    assert {"matrices", "winograd"} <= {each.family for each in read_description(folder).kernels[1].variants}
    lean, balanced, hungry = (needs(folder, "nvidia", plan, 128)[1] for plan in MEMORY_PLANS)
    assert lean < balanced <= lean + allowance < hungry


def test_each_class_of_sizes_serves_devices_without_optional_features_too():
    """On matrix units, the choice for 128 rows is good enough for 16. The portable choice is not."""
    kernel = dataclasses.replace(Matmul(1, symbol("m"), 2048, 512, weights="float16").kernel(), half_products=True)
    classes = by_size.choose(Workload(kernel, DEFAULT, {"m": 128}).on(gpu=DISCRETE), [])
    assert classes[0].candidates[0].features and 16 in [each.elements for each in classes]
    for each in classes:
        taken, best = each.candidates[-1], next(own for own in registry.candidates(each.work) if not own.features)
        allowed = by_size.WORTHWHILE_GAIN * best.family.cost(each.work, best.knobs)
        assert taken.family.cost(each.work, taken.knobs) <= allowed


def test_the_balanced_plan_keeps_it_at_any_size(monkeypatch):
    monkeypatch.setattr(memory_plans, "DEFAULT_EXTRA_BYTES", allowance := 20_000_000)
    weights = {"w": random_array((64, 64, 3, 3)) / 24}
    model = model_from_text("(float[1,64,h,w_] x) => (y) { y = Conv<pads=[1,1,1,1]>(x, w) }", **weights)
    folder = bundles.build(model, gpu_classes="integrated")
    extra = {
        plan: [needs(folder, "intel", plan, side)[1] - needs(folder, "intel", "lean", side)[1] for side in (128, 640)]
        for plan in ("balanced", "hungry")
    }
    assert 0 < max(extra["balanced"]) <= allowance < max(extra["hungry"])


def test_one_picture_after_another_runs_in_chunks(monkeypatch):
    monkeypatch.setattr(memory_plans, "DEFAULT_EXTRA_BYTES", EXTRA_BYTES)
    weights = {"w": random_array((32, 32, 3, 3)) / 16}
    layers = "a = Conv<pads=[1,1,1,1]>(x, w) b = Conv<pads=[1,1,1,1]>(a, w) y = Conv<pads=[1,1,1,1]>(b, w)"
    source = model_from_text(f"(float[1,32,h,w_] x) => (y) {{ {layers} }}", **weights)
    with load(folder := bundles.build(source, gpu_classes="integrated")) as model:
        dispatches = []
        for sizes in ({"h": 150, "w_": 131}, {"h": 70, "w_": 50}):
            inputs = random_inputs(source, **sizes)
            assert_close(model.run(inputs)["y"], reference_outputs(source, inputs)["y"], atol=1e-4)
            run = first_lists(folder, "intel", model.memory_plan, inputs["x"].shape)[1]
            dispatches.append(sum(code == Opcode.DISPATCH for code, _ in split_commands(run.commands)))
    assert dispatches[0] > dispatches[1] > 3  # a direct convolution would be one at any size


@pytest.mark.parametrize("vendor, plan", [("intel", "lean"), ("intel", "balanced"), ("arm", "hungry"), ("cpu", "lean")])
def test_every_plan_is_right(vendor, plan, monkeypatch):
    monkeypatch.setattr(Device, "has_trait", lambda _, trait: trait == f"adapter:{vendor}")
    inputs = random_inputs(convolutions())
    with pytest.raises(DeviceError) as refusal:
        load(built(), memory_budget=0)
    least = int(re.search(r"needs ([\d,]+)", refusal.value.cause)[1].replace(",", ""))
    budget = {"lean": least, "balanced": None, "hungry": math.inf}[plan]
    with load(built(), memory_budget=budget) as model:
        assert needs(built(), vendor, model.memory_plan) == needs(built(), vendor, plan)
        assert_close(model.run(inputs)["x4"], reference_outputs(convolutions(), inputs)["x4"], atol=1e-4)


def test_an_unknown_class_is_refused(folder):
    with pytest.raises(InputError, match="no class of GPU 'fone'"):
        bundles.build(model_from_text("(float[1] x) => (y) { y = Neg(x) }"), gpu_classes="fone")
    assert "'discrete'" in run_cli("build", "--gpu-class", "fone", status=2).stderr
