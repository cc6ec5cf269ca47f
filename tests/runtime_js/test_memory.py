"""Both runtimes keep a memory budget. The tests watch the buffers that are made, and do not believe `memory()`."""

import functools
import math
import re
import shutil

import numpy as np
import pytest
import wgpu
from wgpu.backends.wgpu_native import GPUBuffer, GPUDevice

from tests.host.programs import build_steps
from tests.runtime_py.test_version1 import FIXTURES, INPUTS, assert_expected
from tests.support.limits import kept_to_its_target
from tests.support.web import bundles
from tests.support.web.hosts import HERE, JavaScriptModel
from webgpu_compile.compiler.bundle.runtime_files import runtime_sources
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.ir.program import Allocate, Copy, Input, Kernel, Launch, Output, State
from webgpu_compile.compiler.kernels.family import Binding, Dispatch, Plan, Variant
from webgpu_compile.compiler.target import DEFAULT, Target
from webgpu_compile.runtime import DeviceError, InputError, load
from webgpu_compile.runtime.bundle import read_description

MB = 1 << 20


class InPython:
    """A model, and the most bytes that its buffers have held at once."""

    def __init__(self, monkeypatch):
        self._live, self._peak, self._capacity, self._kept = {}, 0, math.inf, []
        create, destroy = GPUDevice.create_buffer, GPUBuffer.destroy

        def watched(device, *, size, usage):
            if sum(self._live.values()) + size > self._capacity:
                raise wgpu.GPUOutOfMemoryError("full")
            self._live[buffer := create(device, size=size, usage=usage)] = size
            self._peak = max(self._peak, sum(self._live.values()))
            return buffer

        monkeypatch.setattr(GPUDevice, "create_buffer", watched)
        monkeypatch.setattr(GPUBuffer, "destroy", lambda each: (self._live.pop(each, 0), destroy(each)))

    def load(self, folder, budget=None, functions=None, capacity=math.inf):
        self._capacity, self._peak = capacity, 0
        self.model = load(folder, memory_budget=budget, functions=functions)
        return self.model

    def peak(self):
        return self._peak

    def plan(self):
        return self.model.memory_plan

    def keep(self, inputs):
        self._kept.append(self.model.run(inputs, keep_on_gpu=True)["y"])

    def read_kept(self):
        kept, self._kept = self._kept, []
        return [(each.read(), each.dispose())[0] for each in kept]


class InJavaScript(JavaScriptModel):
    def __init__(self, host):
        self._host, self._key = host, "watched"

    def load(self, folder, budget=None, functions=None, capacity=1e12):
        script = """async (key, url, support, budget, functions, capacity) => {
          globalThis.spy?.device.destroy();
          globalThis.spy = await (await import(support + "spy.mjs")).spiedDevice();
          globalThis.kept = [];
          spy.runOutAt(capacity);
          const memoryBudget = { inf: Infinity, nan: NaN }[budget] ?? budget ?? undefined;
          const options = { cache: false, device: spy.device, memoryBudget, functions: functions ?? undefined };
          globalThis[key] = await (await import(url + "runtime/index.js")).load(url, options);
        }"""
        budget = str(budget) if isinstance(budget, float) and not math.isfinite(budget) else budget
        self._call(script, self._host.url(folder), self._host.url(HERE), budget, functions, capacity)
        self.description = read_description(folder)
        return self

    def peak(self):
        return self._call("() => spy.peakBytes")

    def plan(self):
        return self._call("(key) => globalThis[key].memoryPlan")

    def keep(self, inputs):
        self._call("async (key, x) => void kept.push((await globalThis[key].run(x, { keepOnGpu: true })).y)", inputs)

    def read_kept(self):
        return self._call(
            "async () => { const all = []; for (const y of kept.splice(0)) all.push(await y.read()), y.dispose();"
            " return all; }"
        )


@pytest.fixture(params=["python", "node"])
def gpu(request, monkeypatch):
    return InPython(monkeypatch) if request.param == "python" else InJavaScript(request.getfixturevalue("node"))


def adder(plan, derived_bytes):
    """Adds 1 to the first element. A plan with a derived buffer has put that 1 there at load."""
    header = "@group(0) @binding(0) var<storage, read_write> a: array<i32>;"
    main = "@compute @workgroup_size(1) fn main()"
    if not derived_bytes:
        add = Dispatch("add", f"{header} {main} {{ a[0] += 1; }}", (Binding("x", True),), (), (1, 1, 1))
        return Variant("test", {}, Plan((add,)))
    code = f"{header} @group(0) @binding(1) var<storage, read> one: array<i32>; {main} {{ a[0] += one[0]; }}"
    add = Dispatch("add", code, (Binding("x", True), Binding("one", False)), (), (1, 1, 1))
    setup = Dispatch("set", f"{header} {main} {{ a[0] = 1; }}", (Binding("one", True),), (), (1, 1, 1))
    return Variant("test", {}, Plan((add,), derived={"one": derived_bytes // 4}, setup=(setup,)), memory_plan=plan)


@functools.cache
def planned(has_cache=False, in_pages=False):
    if not in_pages:
        return write_planned(bundles.new_folder(), has_cache)
    target = Target("small", DEFAULT.limits | {"maxStorageBufferBindingSize": MB // 4})
    return kept_to_its_target(write_planned(bundles.new_folder(), has_cache, target=target))


def write_planned(folder, has_cache, offers=(), target=DEFAULT):
    """y is x with 1 added to its first element, or all such since a reset. The plans derive 0, 2 and 4 MB."""
    n, past = expr.symbol("n"), expr.symbol("past")
    steps = [Allocate("y", n), Copy("x", "y", n), Launch(0, {"x": "y"}, ("node",))]
    outputs, states = [Output("y", "int32", (n,), "y")], []
    if has_cache:
        room = 4 + sum(expr.select(past + n >= 2**power, 2**power, 0) for power in range(2, 24))  # it doubles
        steps += [Allocate("cache", room, keep=True), Copy("y", "cache", n, 0, past)]
        outputs, states = [Output("y", "int32", (past + n,), "cache")], [State("past", "cache", past, past + n)]
    kernels = [Kernel("test", {}, {}, {}, {"x": "int32"})]
    variants = [[*offers, adder("hungry", 4 * MB), adder("balanced", 2 * MB), adder("lean", 0)]]
    inputs = [Input("x", "int32", (n,), "x")]
    build_steps(folder, inputs, outputs, steps, states=states, kernels=kernels, variants=variants, target=target)
    return folder


def numbers(size):
    return np.arange(int(size) // 4, dtype="int32")


def added(x):
    return np.concatenate([x[:1] + 1, x[1:]])


def check_run(model, size):
    np.testing.assert_array_equal(model.run({"x": numbers(size)})["y"], added(numbers(size)))


def needed_by(work):
    with pytest.raises(DeviceError, match="the model needs") as refusal:
        work()
    return int(re.search(r"needs ([\d,]+) bytes", str(refusal.value))[1].replace(",", ""))


def test_the_fastest_plan_that_fits_is_taken(gpu):
    cases = [(None, "balanced", 2), (math.inf, "hungry", 4), (5e6, "hungry", 4), (4e6, "balanced", 2), (2e6, "lean", 0)]
    for budget, plan, megabytes in cases:
        with gpu.load(planned(), budget) as model:
            check_run(model, 400)
            assert (gpu.plan(), gpu.peak() // MB) == (plan, megabytes)


def test_a_bad_budget_is_refused(gpu):
    for budget in (math.nan, -1, "2 GB", True):
        with pytest.raises(InputError, match="is not a number of bytes"):
            gpu.load(planned(), budget)


def test_a_refusal_names_the_least_budget_and_reads_no_weight(gpu, tmp_path):
    bare = shutil.copytree(bundles.embedding(), tmp_path / "bare", ignore=shutil.ignore_patterns("*.bin"))
    needed = needed_by(lambda: gpu.load(bare, 1e6))
    assert gpu.peak() < 10_000
    assert needed == needed_by(lambda: gpu.load(bare, needed - 1)) < 1.1 * bundles.TABLE.nbytes
    with gpu.load(bundles.embedding(), needed) as model:
        ids = np.int64([0, 5000, 9999])
        np.testing.assert_allclose(model.run({"ids": ids})["y"], bundles.TABLE[ids] * bundles.W, rtol=1e-6)
    assert bundles.TABLE.nbytes < gpu.peak() <= needed


def test_larger_inputs_step_down_before_they_are_refused(gpu):
    with gpu.load(planned(), 5 * MB) as model:
        needed = needed_by(lambda: check_run(model, 1.5 * MB))
        assert 5 * MB < needed < 6.1 * MB
        for size, plan in [(0.1, "hungry"), (0.2, "hungry"), (0.5, "balanced"), (0.7, "balanced"), (1.2, "lean")]:
            for _ in range(2):  # the second run may bring upload buffers
                check_run(model, size * MB)
            assert gpu.plan() == plan
    assert gpu.peak() <= 5 * MB


def test_kept_outputs_count_until_they_are_disposed_of(gpu):
    x = numbers(MB / 4)
    with gpu.load(planned(), 2 * MB):
        for _ in range(2):
            needed_by(lambda: [gpu.keep({"x": x}) for _ in range(8)])
            np.testing.assert_array_equal(gpu.read_kept(), [added(x)] * 3)
    assert gpu.peak() <= 2 * MB


@pytest.mark.parametrize("limit", ["budget", "capacity"])
def test_a_cache_outlasts_stepping_down_and_a_refusal(gpu, limit):
    x, plans = numbers(200_000), []
    with gpu.load(planned(has_cache=True), **{"budget": math.inf, limit: 5 * MB}) as model:
        for step in range(1, 11):
            np.testing.assert_array_equal(model.run({"x": x})["y"], np.tile(added(x), step))
            plans.append(gpu.plan())
        with pytest.raises(DeviceError, match="the model needs" if limit == "budget" else "out of memory"):
            model.run({"x": x})
        np.testing.assert_array_equal(model.run({"x": x[:1]})["y"], [*np.tile(added(x), 10), 1])
    assert plans[0] != "lean" == plans[-1]
    assert gpu.peak() <= 5 * MB or limit == "capacity"


def test_all_pages_of_a_cache_outlast_stepping_down(gpu):
    x, plans = numbers(200_000), []
    with gpu.load(planned(has_cache=True, in_pages=True), budget=5 * MB) as model:
        for step in range(1, 9):
            np.testing.assert_array_equal(model.run({"x": x})["y"], np.tile(added(x), step))
            plans.append(gpu.plan())
        assert model.memory()["state"] >= 8 * x.nbytes
    assert plans[3] != "lean" == plans[-1]
    assert gpu.peak() <= 5 * MB


def test_running_out_of_memory_steps_down_in_a_load_and_in_a_run(gpu):
    with gpu.load(planned(), capacity=MB) as model:
        assert gpu.plan() == "lean"
        check_run(model, 400)
    with gpu.load(planned(), capacity=2.5 * MB) as model:
        assert gpu.plan() == "balanced"
        gpu.keep({"x": numbers(MB / 2)})
        assert gpu.plan() == "lean"
        np.testing.assert_array_equal(gpu.read_kept(), [added(numbers(MB / 2))])
        with pytest.raises(DeviceError, match="out of memory"):
            check_run(model, 2 * MB)
        check_run(model, 400)


def test_a_second_try_does_not_see_an_array_that_was_reused(node):
    script = """async (key) => {
      const data = new Int32Array(1 << 17).fill(7);
      const running = globalThis[key].run({ x: { data, shape: [data.length] } });
      data.fill(0);
      return [...(await running).y.data.subarray(0, 2)];
    }"""
    for limit in ("budget", "capacity"):
        with InJavaScript(node).load(planned(), **{limit: 2.5 * MB}) as model:
            assert (model._call(script), model.plan()) == ([8, 7], "lean")


def test_only_loaded_functions_count(gpu):
    x = np.ones((2, 64), "float32")
    with gpu.load(bundles.layers(), 1e6, functions=["main"]) as model:
        assert needed_by(lambda: model.load_function("embed")) > bundles.TABLE.nbytes
        assert needed_by(lambda: model.run({"ids": np.int64([1])}, function="embed")) > bundles.TABLE.nbytes
        np.testing.assert_allclose(model.run({"x": x}, function="first")["y"], x * bundles.W)
    assert gpu.peak() <= 1e6


def test_a_version_1_bundle_takes_a_budget(gpu, tmp_path):
    bundle = shutil.copytree(FIXTURES / "bundle", tmp_path / "bundle")
    (bundle / "runtime").mkdir()
    for name, code in runtime_sources().items():
        (bundle / "runtime" / name).write_bytes(code)
    needed_by(lambda: gpu.load(bundle, 10))
    with gpu.load(bundle, 1e6) as model:
        assert_expected(model.run(INPUTS))
