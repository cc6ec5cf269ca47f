"""calibrate.js, on hand-made variants that are slow, fast, wrong or broken."""

import dataclasses
import functools
import json
import shutil

import pytest

from tests.host.programs import build_steps
from tests.host.test_launches import KERNEL, X, Y, dispatch, n
from tests.support.web import bundles, hosts
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.ir.program import Allocate, Copy, Launch, Output, ReadBack, State
from webgpu_compile.compiler.kernels.family import Plan, Variant

# Each kernel adds 1.
SLOW = "out[e] = 1 + a[e];"
FAST, WRONG, IDLE, BROKEN = "out[e] = a[e] + 1;", "out[e] = a[e] + 2;", "", "out[e] = nothing;"
SET_UP = """
    const runtime = await import(url + "runtime/index.js"), { clearCache } = runtime;
    const { calibrate } = await import(url + "runtime/calibrate.js");
    const x = { data: Int32Array.from({ length: 256 }, (_, i) => i), shape: [256] };
    const last = async (model) => (await model.run({ x })).y.data.at(-1);
"""


def offers(*plans):
    """The last is what every adapter starts with."""
    plans = [
        Plan((dataclasses.replace(dispatch(each), name="slow" if each == SLOW else "fast"),))
        if isinstance(each, str)
        else each
        for each in plans
    ]
    return [
        Variant("test", {}, plan, adapters=(f"vendor{i}",) * (plan is not plans[-1])) for i, plan in enumerate(plans)
    ]


def chain(*kernels):
    names = ["x", *(f"t{i}" for i in range(1, len(kernels))), "y"]
    steps = []
    for i in range(len(kernels)):
        steps += [Allocate(names[i + 1], n), Launch(i, {"a": names[i], "out": names[i + 1]}, ())]
    folder = bundles.new_folder()
    build_steps(folder, [X], [Y], steps, kernels=[KERNEL] * len(kernels), variants=kernels)
    return folder


def deriving(words):
    setup = dispatch("ones[e] = 1;", "", "ones", count=1)
    return Plan((dispatch("out[e] = a[e] + ones[0];", "a ones"),), derived={"ones": words}, setup=(setup,))


@functools.cache
def simple():
    return chain(offers(FAST, SLOW))


def call(host, bundle, body, *arguments, tick_ms=0.1):
    """On a simulated clock, so that a busy machine changes nothing."""
    script = f"""async (url, ...given) => {{ {SET_UP}
        const clock = (await import("{host.url(hosts.HERE)}clock.mjs")).simulateClock({tick_ms});
        const load = async (...values) => clock.watch(await runtime.load(...values));
        try {{ return await (async () => {{ {body} }})(); }} finally {{ clock.restore(); }} }}"""
    return host.call(script, host.url(bundle), *arguments)


def test_only_variants_that_are_right_and_faster_win(js):
    bundle = chain(offers(deriving(4), BROKEN, SLOW), offers(WRONG, IDLE, SLOW), offers(SLOW, FAST))
    script = """const model = await load(url, { cache: false });
        const { y: kept } = await model.run({ x }, { keepOnGpu: true });
        const first = await calibrate(model, { x: kept }, { seconds: 100 });
        const second = await calibrate(model, { x }, { seconds: 100 });
        const found = [first, second, await last(model), (await kept.read()).data.at(-1), model.memory().derived];
        return (model.dispose(), kept.dispose(), found);"""
    first, second, y, kept, derived = call(js, bundle, script, tick_ms=1)
    assert first.pop("speedup") == pytest.approx(2.1 / 1.2, rel=0.15)
    assert first.pop("tried") >= 4
    assert first == {"changed": 1, "rejected": 3, "complete": True, "stored": False}
    assert second == {"speedup": 1, "changed": 0, "tried": 0, "rejected": 0, "complete": True, "stored": False}
    assert (y, kept, derived) == (258, 258, 16)


def test_the_winners_keep_to_the_memory_plan(node):
    bundle = chain(*(offers(deriving(words), SLOW) for words in (32_000_000, 33_000_000)))
    script = """const model = await load(url);
        const { complete } = await calibrate(model, { x }, { seconds: 100 });
        const found = [complete, await last(model), model.memory().derived];
        return (model.dispose(), found);"""
    assert call(node, bundle, script) in ([True, 257, 128_000_000], [True, 257, 132_000_000])


def test_it_stays_within_a_budget_and_outlives_a_lack_of_memory(node):
    bundle = chain(*(offers(deriving(words), SLOW) for words in (10_000, 1_000_000)))
    script = """const model = await load(url, { memoryBudget: given[0] ?? undefined }), { device } = model;
        const [create, pop] = [device.createBuffer.bind(device), device.popErrorScope.bind(device)];
        let asked = 0, isShort = false;
        device.createBuffer = (needs) => ((isShort ||= needs.size > 1e6), (asked += isShort), create(needs));
        device.popErrorScope = () => (isShort ? ((isShort = false), pop().then(() => ({}))) : pop());
        const { changed, rejected } = await calibrate(model, { x }, { seconds: 100 });
        const found = [changed, rejected, await last(model), model.memory().derived, asked > 0];
        return (model.dispose(), found);"""
    assert call(node, bundle, script, 1e6) == [1, 0, 257, 40_000, False]
    assert call(node, bundle, script, None) == [1, 0, 257, 40_000, True]


def test_a_later_load_fetches_only_the_winners_unless_the_record_is_not_its_own(chromium, site, tmp_path):
    bundle = shutil.copytree(simple(), tmp_path / "dist")

    def fetched(options="{}"):
        site.requests.clear()
        assert call(chromium, bundle, f"return last(await load(url, {options}));") == 256
        (shader,) = (site.file(path).read_text() for path in site.requests if path.endswith(".wgsl"))
        return "slow" if SLOW in shader else "fast"

    in_worker = """const worker = new Worker(url + "worker.js", { type: "module" });
        return new Promise((resolve) => (worker.onmessage = ({ data }) => resolve(data)));"""
    (bundle / "worker.js").write_text(
        f"""const url = new URL(".", import.meta.url).href; {SET_UP}
        const clock = (await import("{chromium.url(hosts.HERE)}clock.mjs")).simulateClock(0.1);
        const model = clock.watch(await runtime.load(url));
        postMessage(await calibrate(model, {{ x }}, {{ seconds: 100 }}).catch(String));"""
    )
    assert call(chromium, bundle, in_worker)["stored"]
    assert (fetched(), fetched("{ memoryBudget: 1e9 }"), fetched("{ cache: false }")) == ("fast", "fast", "slow")
    assert call(chromium, bundle, "return calibrate(await load(url), { x }, { seconds: 100 });")["tried"] == 0

    another_gpu = """{ gpu: { requestAdapter: async () =>
        Object.defineProperty(await navigator.gpu.requestAdapter(), "info", { value: { vendor: "other" } }) } }"""
    assert fetched(another_gpu) == "slow"
    shutil.copytree(chain(offers(WRONG, SLOW)), bundle, dirs_exist_ok=True)
    assert fetched() == "slow"
    shutil.copytree(simple(), bundle, dirs_exist_ok=True)
    assert fetched() == "fast"

    damage = """const cache = await caches.open("webgpu-compile:" + url), [key] = await cache.keys();
        const [name] = (globalThis.names ??= Object.keys(await (await cache.match(key)).json()));
        await cache.put(key, new Response(given[0].replace("NAME", name)));"""
    records = [{"offers": [99, *[1] * 99999]}, {"offers": 7}, {"offers": [{}], "tried": {"": None}, "wrong": "x"}]
    for text in ["{", "null", *(json.dumps({"NAME": each}) for each in records)]:
        call(chromium, bundle, damage, text)
        assert fetched() == "slow"
    few = "return calibrate(await load(url), { x: { data: [1], shape: [1] } }, { seconds: 100 });"
    assert call(chromium, bundle, few)["changed"] == 1
    call(chromium, bundle, "await clearCache(url);")
    assert fetched() == "slow"


def test_deno_remembers_for_a_folder_on_disk(deno):
    script = """const results = [];
        for (const _ of [0, 1]) {
          const model = await load(url);
          results.push(await calibrate(model, { x }, { seconds: 100 }));
          model.dispose();
        }
        return (await clearCache(url), results);"""
    assert [(each["changed"], each["tried"], each["stored"]) for each in call(deno, simple(), script)] == [
        (1, 1, True),
        (0, 0, True),
    ]


@pytest.mark.parametrize("stalled", ["device.createComputePipelineAsync", "device.queue.onSubmittedWorkDone"])
def test_it_ends_on_time_or_at_a_signal_and_a_later_call_goes_on(node, stalled):
    owner, _, method = stalled.rpartition(".")
    script = f"""const model = await load(url), {{ device }} = model;
        let release;
        const gate = new Promise((resolve) => (release = resolve)), original = {stalled}.bind({owner});
        {owner}.{method} = (...values) => gate.then(() => original(...values));
        const late = await calibrate(model, {{ x }}, {{ seconds: 0.2 }});
        const signal = AbortSignal.timeout(50);
        const aborted = await calibrate(model, {{ x }}, {{ seconds: 100, signal }}).catch(({{ name }}) => name);
        release();
        const found = [late, aborted, await last(model), await calibrate(model, {{ x }}, {{ seconds: 100 }})];
        return (model.dispose(), found);"""
    late, aborted, y, whole = call(node, simple(), script)
    assert (late["changed"], late["complete"], aborted, y) == (0, False, "TimeoutError", 256)
    assert (whole["changed"], whole["complete"], whole["stored"]) == (1, True, False)


def test_a_run_that_reads_back_midway_leaves_the_state_as_it_was(deno, tmp_path):
    past, first = expr.symbol("past"), expr.symbol("first")
    steps = [
        ReadBack("x", (first,)),
        Allocate("t", n + first),
        Launch(0, {"a": "x", "out": "t"}, ()),
        Allocate("cache", past + n, keep=True),
        Copy("t", "cache", n, 0, past),
    ]
    outputs, states = [Output("y", "int32", (past + n,), "cache")], [State("past", "cache", past, past + n)]
    build_steps(tmp_path, [X], outputs, steps, states=states, kernels=[KERNEL], variants=[offers(FAST, SLOW)])
    script = """const model = await load(url, { cache: false });
        await model.run({ x: { data: [7, 8], shape: [2] } });
        const calibrating = calibrate(model, { x }, { seconds: 100 });
        const refusals = [[{ z: x }], [{ x }, { seconds: NaN }], [{ x }, { function: "other" }]].map((values) =>
          calibrate(model, ...values).catch(({ name }) => name));
        const { changed } = await calibrating;
        const { y } = await model.run({ x: { data: [9], shape: [1] } });
        const found = [changed, [...y.data], await Promise.all(refusals)];
        return (model.dispose(), found);"""
    assert call(deno, tmp_path, script) == [1, [8, 9, 10], ["InputError"] * 3]


def test_each_trial_starts_from_the_same_carried_state_which_is_then_put_back(deno, tmp_path):
    steps = [Allocate("sum", n, keep=True), Allocate("y", n), Launch(0, {"a": "sum", "out": "y"}, ())]
    states = [State("past", "sum", expr.symbol("filled"), 1)]
    variants = [offers(FAST, SLOW)]
    build_steps(tmp_path, [X], [Y], [*steps, Copy("y", "sum", n)], states=states, kernels=[KERNEL], variants=variants)
    description = json.loads((tmp_path / "model.json").read_text())
    description["functions"][0]["carries"] = True
    (tmp_path / "model.json").write_text(json.dumps(description))
    script = """const model = await load(url, { cache: false, memoryBudget: 1e6 });
        const found = [await last(model), await last(model)];
        const { changed, rejected } = await calibrate(model, { x }, { seconds: 100 });
        found.push(await last(model), changed, rejected);
        return (model.dispose(), found);"""
    assert call(deno, tmp_path, script) == [1, 2, 3, 1, 0]
