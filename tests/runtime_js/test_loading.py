"""Downloads, the cache and the device, in real Chromium."""

import functools
import hashlib
import os
import shutil
import threading
import time

import numpy as np
import pytest

from tests.support import assert_close, model_from_text, random_array
from tests.support.web import bundles
from tests.support.web.hosts import JavaScriptError, PageHost

IDS = np.array([0, 5000, 9999])
SHARD = "params_shard_1.bin"


@pytest.fixture
def bundle():
    return bundles.embedding()


def assert_runs(host, bundle, table=bundles.TABLE):
    assert_close(host.run(bundle, {"ids": IDS})["y"], table[IDS] * bundles.W)


def script(body):
    return f"async (url) => {{ const {{ load, clearCache }} = await import(url + 'runtime/index.js'); {body} }}"


def shards_fetched(site):
    """Since the last call."""
    names = sorted(path.rpartition("/")[2] for path in site.requests if path.endswith(".bin"))
    site.requests.clear()
    return names


def all_shards(bundle):
    return sorted(path.name for path in bundle.glob("*.bin"))


def test_a_second_visit_fetches_no_shard_until_the_cache_is_cleared(chromium, site, bundle, tmp_path):
    assert_runs(chromium, bundle)
    assert shards_fetched(site) == all_shards(bundle)
    chromium.page.reload()
    assert_runs(chromium, bundle)
    assert_runs(chromium, shutil.copytree(bundle, tmp_path / "moved"))
    assert shards_fetched(site) == []
    chromium.call(script("await caches.open('the page\\'s own'); await clearCache();"), site.url(bundle))
    assert chromium.call("() => caches.keys()") == ["the page's own"]
    assert_runs(chromium, bundle)
    assert shards_fetched(site) == all_shards(bundle)


def test_a_new_deployment_replaces_the_old_one(chromium, site, bundle, tmp_path):
    site.headers["Cache-Control"] = "max-age=31536000"  # a host that lets everything be cached
    deployed = shutil.copytree(bundle, tmp_path / "dist")
    assert_runs(chromium, deployed)
    newer = bundles.build(bundles.embedding_model(-bundles.TABLE), shard_mb=1)
    shutil.copytree(newer, deployed, dirs_exist_ok=True, copy_function=shutil.copy)
    for path in deployed.glob("*.json"):  # Last-Modified counts whole seconds
        os.utime(path, (time.time() + 5,) * 2)
    assert_runs(chromium, deployed, -bundles.TABLE)
    count = "async () => (await (await caches.open((await caches.keys())[0])).keys()).length"
    assert chromium.call(count) == len(all_shards(newer))


@pytest.mark.parametrize(
    "sabotage",
    [
        "delete globalThis.caches",
        "Cache.prototype.put = async () => { throw new DOMException('full', 'QuotaExceededError'); }",
        "CacheStorage.prototype.open = async () => { throw new DOMException('private', 'SecurityError'); }",
        "Cache.prototype.match = async () => new Response(new Uint8Array(1 << 20))",
    ],
)
def test_a_missing_full_or_damaged_cache_only_costs_the_caching(chromium, site, bundle, sabotage):
    chromium.call(f"() => {{ {sabotage} }}")
    assert_runs(chromium, bundle)
    assert shards_fetched(site) == all_shards(bundle)


def dropped(handler, body):
    handler.answer(body[:1000], length=len(body))


def test_retries_with_progress_that_never_goes_back(chromium, site, bundle):
    site.faults[SHARD] = [dropped, lambda handler, _: handler.answer(b"", status=503)]
    body = "const seen = []; (await load(url, { onProgress: (step) => seen.push(step) })).dispose(); return seen;"
    seen = chromium.call(script(body), site.url(bundle))
    total = sum(path.stat().st_size for path in bundle.glob("*.bin"))
    loaded = [step["loaded"] for step in seen]
    assert (loaded[0], loaded[-1], {step["total"] for step in seen}) == (0, total, {total})
    assert loaded == sorted(loaded)
    assert shards_fetched(site).count(SHARD) == 3
    assert_runs(chromium, bundle)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda handler, _: handler.answer(b"<h1>Not found</h1>", status=404), "HTTP status 404"),
        (lambda handler, body: handler.answer(body[:-4]), "it is cut off"),
        (lambda handler, body: handler.answer(bytes(len(body))), "it does not match its checksum"),
        (dropped, "the download failed 4 times"),
    ],
)
def test_a_bad_shard_is_named_and_not_cached(chromium, site, bundle, fault, message):
    site.faults[SHARD] = [fault] * 9
    chromium.call("() => { const later = setTimeout; setTimeout = (task, ms) => later(task, ms / 100); }")  # retries
    with pytest.raises(JavaScriptError, match=f"BundleError: {SHARD}: {message}"):
        assert_runs(chromium, bundle)
    site.faults.clear()
    assert_runs(chromium, bundle)


def test_shards_and_shaders_download_together(chromium, site, bundle):
    names = [*all_shards(bundle), next(bundle.glob("shaders/*")).name]
    together = threading.Barrier(len(names), timeout=30)
    for name in names:
        site.faults[name] = [lambda handler, body: (together.wait(), handler.answer(body))]
    assert_runs(chromium, bundle)
    assert not together.broken


def test_abort_stops_a_stalled_download(chromium, site, bundle):
    finished = threading.Event()
    site.faults[SHARD] = [lambda *_: finished.wait(60)]
    body = """const stop = new AbortController();
        await load(url, { signal: stop.signal, onProgress: ({ loaded }) => loaded && stop.abort() });"""
    with pytest.raises(JavaScriptError, match="AbortError"):
        chromium.call(script(body), site.url(bundle))
    finished.set()


def test_a_failed_load_ends_its_prefetches(chromium, site, bundle):
    finished = threading.Event()
    site.faults[next(bundle.glob("shaders/*")).name] = [lambda *_: finished.wait(60)]
    site.faults[SHARD] = [lambda handler, _: handler.answer(b"", status=404)]
    body = """const [signals, { fetch }] = [[], globalThis];
        globalThis.fetch = (url, options) => (/wgsl/.test(url) && signals.push(options.signal), fetch(url, options));
        return load(url).catch((error) => [error.where, [...new Set(signals.map((signal) => signal?.aborted))]]);"""
    assert chromium.call(script(body), site.url(bundle)) == [SHARD, [True]]
    finished.set()


def test_progress_covers_the_shaders_of_a_model_without_weights(deno):
    body = "const seen = []; (await load(url, { onProgress: (step) => seen.push(step) })).dispose(); return seen;"
    seen = deno.call(script(body), deno.url(bundles.hostile()))
    assert (seen[0]["fraction"], seen[-1]["fraction"], seen[-1]["total"]) == (0, 1, 0)
    assert seen[-1]["compiled"] == seen[-1]["shaders"] > 0


def test_a_function_downloads_only_its_own_shards(chromium, site):
    bundle = bundles.layers()
    body = "globalThis.model = await load(url, { functions: ['first'], cache: false });"
    chromium.call(script(body), site.url(bundle))
    assert len(shards_fetched(site)) == 1
    y = chromium.call("async (ids) => (await model.run({ ids }, { function: 'embed' })).y", IDS)
    assert_close(y, bundles.TABLE[IDS] * bundles.W)
    assert len(shards_fetched(site)) >= 3


def test_the_callers_device_is_used_and_outlives_the_model(js, bundle):
    body = """const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        (await load(url, { device })).dispose();
        const model = await load(url, { device });
        const { y } = await model.run({ ids: { data: [7], shape: [1] } });
        device.destroy();
        return [model.device === device, y];"""
    same, y = js.call(script(body), js.url(bundle))
    assert same
    assert_close(y, bundles.TABLE[[7]] * bundles.W)


@pytest.mark.parametrize(
    ("options", "message"),
    [("{ gpu: null }", "not available here"), ("{ gpu: { requestAdapter: async () => null } }", "no adapter")],
)
def test_no_webgpu(deno, bundle, options, message):
    with pytest.raises(JavaScriptError, match=f"DeviceError.*{message}"):
        deno.call(script(f"await load(url, {options});"), deno.url(bundle))


def test_a_browser_that_is_still_starting_is_asked_again(deno, bundle):
    body = """let asked = 0;
      const gpu = { requestAdapter: async () => (asked++ ? navigator.gpu.requestAdapter() : null) };
      (await load(url, { gpu })).dispose();
      return asked;"""
    assert deno.call(script(body), deno.url(bundle)) == 2


@functools.cache
def large():
    """Enough for workers to hash the shards, and for mapped buffers to carry them, with tensors across their ends."""
    weights = {name: random_array((size,), seed=size) for name, size in (("u", 1_700_001), ("v", 3), ("w", 900_000))}
    text = "(float[1] x) => (a, b, c) { a = Mul(x, u) b = Mul(x, v) c = Mul(x, w) }"
    return bundles.build(model_from_text(text, **weights), shard_mb=3), weights


@pytest.mark.parametrize("policy", [None, "worker-src 'none'"])
def test_large_weights_arrive_whole_with_workers_or_without(page, site, policy):
    bundle, weights = large()
    site.headers |= {"Content-Security-Policy": policy} if policy else {}
    host, workers = PageHost(page, site), []
    page.on("worker", lambda worker: workers.append(worker))  # noqa: PLW0108
    slow_and_wrong = lambda handler, body: (time.sleep(0.5), handler.answer(bytes(len(body))))  # noqa: E731
    site.faults[SHARD] = [slow_and_wrong]
    body = """const { a, b, c } = await (await load(url)).run({ x: { data: [1], shape: [1] } });
        const hash = async ({ data }) => [...new Uint8Array(await crypto.subtle.digest("SHA-1", data))];
        return Promise.all([a, b, c].map(hash));"""
    hashes = host.call(script(body), site.url(bundle))
    assert hashes == [list(hashlib.sha1(each.tobytes()).digest()) for each in weights.values()]
    assert shards_fetched(site).count(SHARD) == 2
    assert policy or workers
    page.wait_for_timeout(500)
    assert page.workers == []
