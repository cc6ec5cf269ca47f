"""When the runtime waits for the GPU, when it asks the browser to look, and how errors travel without a wait."""

import functools
import json

import numpy as np
import pytest

from tests.runtime_js.test_running import X, with_model
from tests.support import assert_close, model_from_text
from tests.support.web import bundles
from tests.support.web.bundles import W
from webgpu_compile.compiler.bundle.runtime_files import runtime_sources

# A clock and a device of the test's own: a question takes 0.1 ms, and the work takes `ms`.
SIMULATION = """async (source, agent, { ms, software, hidden, runs, together }) => {
  let now = 0, events = [];
  const at = (delay, action) => { const event = { time: now + delay, action }; events.push(event); return event; };
  const scope = {
    globalThis: { navigator: { userAgent: agent }, document: { hidden } },
    performance: { now: () => now },
    setTimeout: (action, delay) => at(delay, action),
    clearTimeout: (event) => void (events = events.filter((other) => other !== event)),
  };
  const body = source.replace("export ", "") + "; return hurried";
  const hurried = new Function(...Object.keys(scope), body)(...Object.values(scope));
  let asked, submits;
  const device = {
    adapterInfo: { isFallbackAdapter: software },
    queue: { submit: () => submits++ },
    pushErrorScope() {},
    popErrorScope: () => new Promise((resolve) => (asked.push(now), at(0.1, resolve))),
  };
  const forecast = {};
  let start, left;
  for (let run = 0; run < runs; run++) {
    [asked, submits, start] = [[], 0, now];
    const work = new Promise((resolve) => at(ms, resolve));
    for (let i = 0; i < together; i++) hurried(device, work, forecast);
    while (events.length) {
      events.sort((a, b) => a.time - b.time);
      const { time, action } = events.shift();
      now = time;
      action();
      for (let turn = 0; turn < 20; turn++) await null;
    }
    left = now - start - ms;
  }
  return { asked: asked.map((time) => time - start), submits, left };
}"""
CHROMIUM, FIREFOX, SAFARI = "HeadlessChrome/156.0", "Firefox/153.0", "Version/26.0 Safari/605.1.15"


def simulate(host, agent, ms, **setting):
    setting = {"ms": ms, "software": False, "hidden": False, "runs": 2, "together": 1, **setting}
    outcome = host.call(SIMULATION, runtime_sources()["waiting.js"].decode(), agent, setting)
    assert outcome["left"] < 0.11, "something ran on after the work"
    return outcome


@pytest.mark.parametrize("agent", [CHROMIUM, FIREFOX])
@pytest.mark.parametrize("ms", [0.45, 4, 30, 2000])
def test_the_browser_is_asked_as_the_work_ends_and_seldom_before(deno, agent, ms):
    outcome = simulate(deno, agent, ms)
    assert ms - outcome["asked"][-1] <= 0.101
    assert len(outcome["asked"]) <= 45 + (ms / 3 if agent == FIREFOX else 0)
    assert outcome["submits"] == (len(outcome["asked"]) if agent == FIREFOX else 0)


def test_work_of_unknown_length_is_asked_about_only_briefly(deno):
    assert max(simulate(deno, CHROMIUM, 2000, runs=1)["asked"]) < 10


def test_waits_that_overlap_share_their_questions(deno):
    assert simulate(deno, CHROMIUM, 1, together=5)["asked"] == pytest.approx(simulate(deno, CHROMIUM, 1)["asked"])


@pytest.mark.parametrize(
    ("agent", "setting"),
    [(CHROMIUM, {"hidden": True}), (FIREFOX, {"hidden": True}), (CHROMIUM, {"software": True}), (SAFARI, {})],
)
def test_where_asking_would_only_cost_nothing_is_asked(deno, agent, setting):
    assert simulate(deno, agent, 5, **setting)["asked"] == []


def test_firefox_on_a_software_adapter_is_asked_with_pauses(deno):
    assert np.diff(simulate(deno, FIREFOX, 30, software=True)["asked"]) == pytest.approx(3.1)


def test_a_chain_on_the_gpu_waits_only_for_its_read(js):
    body = """const { queue } = spy.device;
        let open;
        const [gate, done] = [new Promise((resolve) => (open = resolve)), queue.onSubmittedWorkDone.bind(queue)];
        queue.onSubmittedWorkDone = () => gate.then(done); // so a run that waited for the GPU would never return
        let x = values[0];
        for (let step = 0; step < 5; step++) {
          const { y } = await model.run({ x }, { function: "first", keepOnGpu: true });
          x.dispose?.();
          x = y;
        }
        open();
        return x.read();"""
    assert_close(with_model(js, bundles.layers(), body, X), X * W**5)


@functools.cache
def lookup():
    text = "(int64[n] ids, float[n] more) => (y) { rows = Gather(table, ids) y = Add(rows, more) }"
    return bundles.build(model_from_text(text, table=np.float32([10, 20, 30])))


def test_an_error_reaches_every_read_that_depends_on_it_and_no_other(js):
    body = """const tensor = (value) => ({ data: [value], shape: [1] });
        const step = async (id, more) => (await model.run({ ids: tensor(id), more }, { keepOnGpu: true })).y;
        const bad = await step(7, tensor(0));
        const [tainted, good] = [await step(1, bad), await step(2, tensor(1))];
        const reads = [tainted.read(), model.run({ ids: tensor(0), more: tainted }), bad.ready(), good.ready()];
        return [await Promise.all(reads.map(outcome)), await good.read()];"""
    (*failed, ready), good = with_model(js, lookup(), body)
    assert all(each.startswith("InputError") and "Gather" in each for each in failed), failed
    assert (ready, good.tolist()) == ("resolved", [31])


@functools.cache
def lookup_with_cache():
    text = """(int64[n] ids, float[p] past) => (float[q] present, float[q] y) {
        rows = Gather(table, ids)  present = Concat<axis=0>(past, rows)  y = Neg(present) }"""
    return bundles.build(model_from_text(text, table=np.float32([10, 20, 30])), state=True)


def test_steps_with_state_wait_only_for_their_read(js):
    body = """const { queue } = spy.device;
        let open;
        const [gate, done] = [new Promise((resolve) => (open = resolve)), queue.onSubmittedWorkDone.bind(queue)];
        queue.onSubmittedWorkDone = () => gate.then(done);
        const step = (value) => model.run({ x: { data: [value], shape: [1] } }, { keepOnGpu: true });
        for (let value = 0; value < 9; value++) await step(value);
        const [, { y }] = await Promise.all([step(9), step(10)]);
        open();
        return y.read();"""
    assert with_model(js, bundles.history(), body).tolist() == list(range(11))


def test_caches_grow_without_waiting_for_each_other(js):
    layers = range(12)
    past, present = (", ".join(f"float[{when}] {when}_{n}" for n in layers) for when in ("past", "present"))
    nodes = " ".join(f"present_{n} = Concat<axis=0>(past_{n}, x)" for n in layers)
    text = f"(float[n] x, {past}) => (y, {present}) {{ {nodes}  y = Sum({', '.join(f'present_{n}' for n in layers)}) }}"
    body = """const { device } = spy;
        const step = (length, value) => model.run({ x: { data: Array(length).fill(value), shape: [length] } });
        await step(2, 1);
        let [waits, isAsking] = [0, false];
        const pop = device.popErrorScope.bind(device);
        device.popErrorScope = () => {
          if (!isAsking) [waits, isAsking] = [waits + 1, true];
          return pop().finally(() => (isAsking = false));
        };
        return [(await step(300, 2)).y, waits];"""
    y, waits = with_model(js, bundles.build(model_from_text(text), state=True), body)
    assert y.tolist() == [12] * 2 + [24] * 300
    assert waits < len(layers) // 2


def test_a_step_that_fails_after_it_returned_fails_every_later_one_until_a_reset(js):
    body = """const step = (id, options) => model.run({ ids: { data: [id], shape: [1] } }, options);
        const kept = { keepOnGpu: true };
        const good = await step(0, kept);
        const read = (running) => outcome(running.then(({ y }) => y.read()));
        const [, ahead, waited] = await Promise.all([step(7, kept), read(step(1, kept)), outcome(step(1))]);
        const later = await outcome(step(2, kept));
        await model.reset();
        await Promise.all([step(7, kept), model.reset(), step(2, kept), outcome(step(7))]);
        return [ahead, waited, later, await good.y.read(), (await step(1)).y];"""
    *failed, good, afresh = with_model(js, lookup_with_cache(), body)
    assert all(each.startswith("InputError") and "Gather" in each and "reset()" in each for each in failed), failed
    assert (good.tolist(), afresh.tolist()) == ([-10], [-30, -20])


def test_ready_reports_a_lost_device(js):
    body = """const { y } = await model.run(rows(1), { keepOnGpu: true });
        await y.ready();
        spy.device.destroy();
        await spy.device.lost;
        return outcome(y.ready());"""
    assert with_model(js, bundles.layers(), body).startswith("DeviceError: GPU: the device was lost")


def test_an_error_that_nobody_read_is_logged(deno):
    body = """const tensor = (value) => ({ data: [value], shape: [1] });
        const { error } = console;
        const logged = new Promise((resolve) => (console.error = resolve)).finally(() => (console.error = error));
        const { y } = await model.run({ ids: tensor(7), more: tensor(0) }, { keepOnGpu: true });
        await outcome(model.run({ ids: tensor(2 ** 40), more: y })); // it fails before it takes `y`
        y.dispose();
        return (await logged).message;"""
    assert "Gather" in with_model(deno, lookup(), body)


def test_a_list_that_was_encoded_ahead_reads_each_runs_own_inputs(js):
    layers = " ".join(f"x{i + 1} = Softmax(x{i})" for i in range(60))
    text = f"(float[n,4] x0) => (y) {{ {layers} y = Add(x60, x0) }}"
    body = """const results = [];
        for (const [value, n] of [2, 2, 2, 2, 3000, 3000, 3000, 2].map((n, i) => [i + 1, n])) {
          const { y } = await model.run({ x0: { data: new Float32Array(4 * n).fill(value), shape: [n, 4] } });
          results.push(y.data.at(-1));
        }
        return results;"""
    bundle = bundles.build(model_from_text(text), gpu_classes="cpu")  # barriers are slow on SwiftShader
    assert with_model(js, bundle, body) == pytest.approx(np.arange(1, 9) + 0.25)


def test_a_load_compiles_what_the_first_run_needs_and_reports_it(chromium):
    weights = np.ones((256, 16), "float32")
    bundle = bundles.build(model_from_text("(float[n,256] x) => (y) { y = MatMul(x, w) }", w=weights))
    description = json.loads((bundle / "model.json").read_text())
    script = """async (url, typical) => {
      const { load } = await import(url + "runtime/index.js");
      const { createComputePipelineAsync: create } = GPUDevice.prototype;
      let started = 0, finished = 0, open;
      let gate = new Promise((resolve) => (open = resolve)); // compilation outlasts the download
      GPUDevice.prototype.createComputePipelineAsync = async function (needs) {
        started++;
        const [pipeline] = await Promise.all([create.call(this, needs), gate]);
        return finished++, pipeline;
      };
      const seen = [];
      const onProgress = (step) => {
        seen.push({ ...step, finished });
        if (step.loaded === step.total) setTimeout(open, 1000);
      };
      const model = await load(url, { onProgress });
      const counts = [started];
      const run = async (n) => (await model.run({ x: { data: new Float32Array(n * 256).fill(1), shape: [n, 256] } })).y;
      const results = [await run(typical)];
      counts.push(started);
      const reused = new Float32Array(1500 * 256).fill(1);
      gate = new Promise((resolve) => (open = resolve));
      const signal = AbortSignal.timeout(50);
      const aborted = await model.run({ x: { data: reused, shape: [1500, 256] } }, { signal }).catch((e) => e.name);
      open();
      const running = model.run({ x: { data: reused, shape: [1500, 256] } });
      reused.fill(0);
      results.push((await running).y);
      await model.loadFunction("main");
      const least = results.map(({ data }) => data.reduce((a, b) => Math.min(a, b)));
      return { seen, counts: [...counts, started], least, aborted };
    }"""
    outcome = chromium.call(script, chromium.url(bundle), description["functions"][0]["dimensions"][0]["typical"])
    at_load, after_first_run, in_all = outcome["counts"]
    assert at_load == after_first_run < in_all == len(description["shaders"])
    assert outcome["aborted"] == "TimeoutError"
    assert outcome["least"] == [256, 256]
    fractions = [step["fraction"] for step in outcome["seen"]]
    assert fractions == sorted(fractions)
    assert [step["finished"] for step in outcome["seen"] if step["fraction"] == 1] == [at_load]
