"""What is particular to running in JavaScript: promises, ownership and the GPU's errors."""

import numpy as np
import pytest

from tests.host.programs import build_steps
from tests.support import assert_close, model_from_text, random_array
from tests.support.web import bundles
from tests.support.web.bundles import V, W
from tests.support.web.hosts import HERE, JavaScriptError
from webgpu_compile.compiler.host import pacing
from webgpu_compile.compiler.ir.program import Allocate, Copy, Input, Kernel, Launch, Output
from webgpu_compile.compiler.kernels.family import Binding, Dispatch, Plan, Variant
from webgpu_compile.runtime.adapters import choose_adapter

X = random_array((3, 64))


def with_model(host, bundle, body, *values):
    """`body` has `model`, its `url`, the `spy` on its device, `values`, and `outcome(promise)`."""
    script = f"""async (url, support, ...values) => {{
      const {{ load }} = await import(url + "runtime/index.js");
      const spy = await (await import(support + "spy.mjs")).spiedDevice();
      const model = await load(url, {{ device: spy.device }});
      const outcome = (promise) => promise.then(() => "resolved", (error) => `${{error.name}}: ${{error.message}}`);
      const rows = (n) => ({{ x: {{ data: new Float32Array(n * 64), shape: [n, 64] }} }});
      try {{ return await (async () => {{ {body} }})(); }} finally {{ model.dispose(); spy.device.destroy(); }}
    }}"""
    return host.call(script, host.url(bundle), host.url(HERE), *values)


def test_overlapping_runs_each_see_their_own_inputs(js):
    body = """const reused = new Float32Array(90 * 64);
        return Promise.all(values.map(({ data, shape }, i) => {
          reused.set(data);
          const x = { data: reused.subarray(0, data.length), shape };
          if (i === 3) model.run({ x: { data: [1], shape: [1, 1] } }).catch(() => {});
          if (i === 5) model.releaseFunction("main");
          return model.run({ x }, { function: i % 3 ? "main" : "first" });
        }));"""
    inputs = [random_array((rows, 64), seed=seed) for seed, rows in enumerate([3, 3, 90, 1, 3, 40, 3, 3])]
    for i, (x, outputs) in enumerate(zip(inputs, with_model(js, bundles.layers(), body, *inputs), strict=True)):
        assert_close(outputs["y"], x * W * V if i % 3 else x * W)


def test_overlapping_runs_with_state_keep_their_order(js):
    body = """const step = (value) => model.run({ x: { data: [value], shape: [1] } }).then(({ y }) => [...y.data]);
        return Promise.all([step(1), step(2), model.reset(), step(3), step(4)]);"""
    assert with_model(js, bundles.history(), body) == [[1], [1, 2], None, [3], [3, 4]]


def test_kept_outputs_feed_other_calls_and_outlive_the_model(js):
    body = """const [own, other] = [await load(url), await load(url)];
        const { h, y } = await own.run({ x: values[0] }, { keepOnGpu: ["h"] });
        const again = await own.run({ x: h }, { function: "first", keepOnGpu: true });
        await own.run(rows(3));
        own.dispose();
        const results = [y, await h.read(), await again.y.read(), (await other.run({ x: h })).h];
        h.dispose();
        results.push(await outcome(other.run({ x: h })));
        again.y.dispose();
        other.dispose();
        return [...results, (await own.device.lost).reason];"""
    y, h, again, elsewhere, disposed, ending = with_model(js, bundles.layers(), body, X)
    for actual, expected in [(y, X * W * V), (h, X * W), (again, X * W * W), (elsewhere, X * W * W)]:
        assert_close(actual, expected)
    assert "InputError" in disposed
    assert "disposed" in disposed
    assert ending == "destroyed"


def test_a_warm_run_is_one_submission_with_nothing_new(js):
    body = """for (const n of [40, 5]) await model.run(rows(n));
        return spy.count(async () => { for (const n of [5, 5, 40, 5]) await model.run(rows(n)); });"""
    assert with_model(js, bundles.layers(), body) == {"submit": 4}


def test_a_thousand_runs_at_changing_shapes_do_not_grow_memory(deno):
    body = """const sizes = [];
        for (let run = 0; run < 1000; run++) {
          const [height, width] = [1 + (run % 5), 1 + ((run * 7) % 19)];
          const x = { data: new Float32Array(3 * height * width), shape: [1, 3, height, width] };
          (await model.run({ x }, { keepOnGpu: run % 3 === 0 })).y.dispose?.();
          if (run % 200 === 199) sizes.push(spy.liveBytes());
        }
        return sizes;"""
    sizes = with_model(deno, bundles.negative(), body)
    assert sizes[1:] == [sizes[1]] * 4


def test_release_frees_weights_and_dispose_leaves_no_buffer(js):
    body = """const before = spy.liveBytes();
        await model.releaseFunction("embed");
        const released = before - spy.liveBytes();
        const underWay = [model.run(rows(50), { keepOnGpu: true }), model.run(rows(9)), model.loadFunction("embed")];
        model.dispose();
        return [released, await Promise.all([...underWay, model.run(rows(1))].map(outcome)), spy.liveBytes()];"""
    released, outcomes, left = with_model(js, bundles.layers(), body)
    assert 0 <= released - bundles.TABLE.nbytes < 10_000
    assert all("disposed of" in outcome for outcome in outcomes), outcomes
    assert left == 0


@pytest.mark.parametrize("keep", [False, True])
def test_a_lost_device_rejects(js, keep):
    body = """await model.run(rows(1)); spy.device.destroy();
        return outcome(model.run(rows(1), { keepOnGpu: values[0] }).then(({ y }) => y.read?.()));"""
    assert with_model(js, bundles.layers(), body, keep).startswith("DeviceError: GPU: the device was lost")


def test_a_validation_error_rejects_and_the_next_run_recovers(js):
    body = """const create = spy.device.createBuffer;
        spy.device.createBuffer = (options) => create({ ...options, usage: 0 });
        const failed = await outcome(model.run(rows(50)));
        spy.device.createBuffer = create;
        return [failed, (await model.run({ x: values[0] })).y];"""
    failed, y = with_model(js, bundles.layers(), body, X)
    assert failed.startswith("DeviceError: GPU: the GPU reported")
    assert_close(y, X * W * V)


def test_a_state_lost_to_an_error_of_the_gpu_is_not_used(node):
    body = """const step = () => model.run({ x: { data: [1], shape: [1] } });
        await step();
        const [push, pop, filters] = [spy.device.pushErrorScope, spy.device.popErrorScope, []];
        spy.device.pushErrorScope = (filter) => void filters.push(filter);
        spy.device.popErrorScope = async () => (filters.pop() === "internal" ? { message: "hung" } : null);
        const outcomes = [await outcome(step())];
        Object.assign(spy.device, { pushErrorScope: push, popErrorScope: pop });
        outcomes.push(await outcome(step()));
        await model.reset();
        return [...outcomes, (await step()).y];"""
    hung, lost, y = with_model(node, bundles.history(), body)
    assert "hung" in hung
    assert "call reset()" in lost
    assert y.tolist() == [1]


def test_the_benchmark_helper_resets_state_and_frees_outputs(deno):
    body = """const { benchmark } = await import(url + "runtime/benchmark.js");
        const x = { data: [1], shape: [1] };
        const timing = await benchmark(model, { x }, { runs: 4, keepOnGpu: true });
        const { y } = await model.run({ x });
        model.dispose();
        return [timing, y, spy.liveBytes()];"""
    timing, y, left = with_model(deno, bundles.history(), body)
    assert len(timing["timesMs"]) == 4
    assert timing["medianMs"] == pytest.approx(np.median(timing["timesMs"]))
    assert (y.tolist(), left) == ([1, 1], 0)


def build_adders(folder, variants, launches=1):
    """Each variant is the WGSL of what it adds to the input, and its conditions."""

    def variant(addend, features=(), adapter=None):
        code = f"""@group(0) @binding(0) var<storage, read_write> x: array<i32>;
            @compute @workgroup_size(1) fn main() {{ x[0] += {addend}; }}"""
        plan = Plan((Dispatch("add", code, (Binding("x", True),), (), (1, 1, 1)),), features=features)
        return Variant("test", {}, plan, adapters=(adapter,) if adapter else ())

    steps = [Allocate("y", 1), Copy("x", "y", 1), *[Launch(0, {"x": "y"}, ("node",))] * launches]
    inputs, outputs = [Input("x", "int32", (), "x")], [Output("y", "int32", (), "y")]
    kernel = Kernel("test", {}, {}, {}, {"x": "int32"})
    build_steps(folder, inputs, outputs, steps, kernels=[kernel], variants=[[variant(*each) for each in variants]])
    return folder


def test_variants_follow_the_devices_features_and_adapter(js, tmp_path):
    script = """async () => { const { info, features } = await navigator.gpu.requestAdapter();
        return [info.vendor, features.has("subgroups")]; }"""
    vendor, has_subgroups = js.call(script)
    if vendor.isdigit():  # Deno, which must match what `tune` records under wgpu
        vendor = choose_adapter(None).key.partition("/")[0]
    by_feature = [("1", ("time-travel",)), ("subgroupMax(2)", ("subgroups",)), ("3",)]
    assert js.run(build_adders(tmp_path / "a", by_feature), {"x": np.int32(10)})["y"] == (12 if has_subgroups else 13)
    by_adapter = [("1", (), "another-vendor"), ("2", (), vendor), ("3",)]
    assert js.run(build_adders(tmp_path / "b", by_adapter), {"x": np.int32(10)})["y"] == 12


def test_a_callers_device_may_outlive_its_adapter(deno, tmp_path):
    script = """async (url) => {
        const device = await navigator.gpu.requestAdapter().then((adapter) => adapter.requestDevice());
        for (let round = 0; round < 3; round++) await new Promise((resolve) => setTimeout(resolve, 20, gc()));
        const model = await (await import(url + "runtime/index.js")).load(url, { device });
        const { y } = await model.run({ x: { data: [10], shape: [] } });
        model.dispose();
        device.destroy();
        return y;
    }"""
    vendor = choose_adapter(None).key.partition("/")[0]
    assert deno.call(script, deno.url(build_adders(tmp_path, [("2", (), vendor), ("3",)]))) == 12


def test_a_shader_that_does_not_compile_is_named(js, tmp_path):
    with pytest.raises(JavaScriptError, match=r"(?s)DeviceError: shaders/.*\.wgsl.*nonsense"):
        js.run(build_adders(tmp_path, [("nonsense",)]), {"x": np.int32(0)})


def test_long_work_is_cut_into_submissions_and_can_be_aborted(deno, monkeypatch):
    monkeypatch.setattr(pacing, "SUBMISSION_OPERATIONS", 1)
    layers = " ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(6))
    w = random_array((64, 64)) / 8
    bundle = bundles.build(model_from_text(f"(float[3,64] x0) => (x6) {{ {layers} }}", w=w))
    body = """const [inputs, stop] = [{ x0: values[0] }, new AbortController()];
        const whole = await spy.count(() => model.run(inputs));
        let ending;
        const cut = await spy.count(async () => {
          const running = model.run(inputs, { signal: stop.signal });
          stop.abort();
          ending = await outcome(running);
        });
        const { x6 } = await model.run(inputs, { signal: new AbortController().signal });
        return [whole.submit, cut.submit, ending, x6];"""
    whole, cut, ending, y = with_model(deno, bundle, body, X)
    assert whole >= 6
    assert (cut, ending.partition(":")[0]) == (1, "AbortError")
    assert_close(y, X @ np.linalg.matrix_power(w, 6))


def test_an_array_whose_slice_is_a_view_may_be_reused_too(js):
    body = """class LikeBuffer extends Float32Array { slice() { return this.subarray(); } }
        const data = new LikeBuffer(64);
        return Promise.all([1, 2, 3].map((value) => model.run({ x: { data: data.fill(value), shape: [1, 64] } })));"""
    for value, outputs in enumerate(with_model(js, bundles.layers(), body), 1):
        assert_close(outputs["y"], np.full((1, 64), value, "float32") * W * V)


def test_outputs_and_kept_outputs_by_name(js):
    body = """const { h, y } = await model.run(rows(1), { outputs: "y", keepOnGpu: "h" });
        h.dispose();
        return ["data" in y, "data" in h];"""
    assert with_model(js, bundles.layers(), body) == [True, False]


def test_outputs_larger_than_any_one_staging_buffer_come_back_whole(js):
    bundle = bundles.build(model_from_text("(float[n] x) => (a, b, c) { a = Neg(x) b = Add(x, x) c = Mul(x, a) }"))
    body = """const sizes = [];
        const create = spy.device.createBuffer;
        spy.device.createBuffer = (needs) => {
          if (needs.usage & GPUBufferUsage.MAP_READ) sizes.push(needs.size);
          return create(needs);
        };
        const data = Float32Array.from({ length: 1_500_001 }, (_, i) => i % 4093);
        const { a, b, c } = await model.run({ x: { data, shape: [data.length] } });
        const wrong = data.filter((x, i) => a.data[i] !== -x || b.data[i] !== 2 * x || c.data[i] !== -x * x);
        return [wrong.length, c.data.length, Math.max(...sizes) < 1.1 * data.byteLength];"""
    assert with_model(js, bundle, body) == [0, 1_500_001, True]
