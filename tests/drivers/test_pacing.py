"""Submissions and dispatches stay short, by the device's class and then by the speed that it shows."""

import numpy as np
import pytest

from tests.runtime_js.test_running import with_model
from tests.snapshots.test_snapshots import EXPECTED
from tests.support import assert_close, model_from_text, random_array
from tests.support.web import bundles
from webgpu_compile.compiler.host import pacing
from webgpu_compile.compiler.kernels.codegen.shader import can_take_range
from webgpu_compile.compiler.kernels.family import Dispatch
from webgpu_compile.runtime import load
from webgpu_compile.runtime.bundle import read_description
from webgpu_compile.runtime.commands import Opcode, split_commands
from webgpu_compile.runtime.host import HostProgram, pack_integers

ROWS, SIZE = 25_000, 1024
PRODUCT = 2 * ROWS * SIZE * SIZE  # 52 billion operations


@pytest.fixture(scope="module")
def products():
    """Eight products."""
    layers = " ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(8))
    model = model_from_text(f"(float[{ROWS},{SIZE}] x0, float[{SIZE},{SIZE}] w) => (x8) {{ {layers} }}")
    return bundles.build(model)


def host_on(bundle, vendor):
    return HostProgram(bundle, read_description(bundle), f"adapter:{vendor}".__eq__)


def start(host):
    return host.start(0, pack_integers([ROWS, SIZE, SIZE, SIZE]))


def counts(commands):
    """Of dispatches, of submissions and of slices."""
    commands = split_commands(commands.commands)
    submits = [operands[0] for opcode, operands in commands if opcode == Opcode.SUBMIT]
    return sum(opcode == Opcode.DISPATCH for opcode, _ in commands), len(submits) + 1, sum(submits) + 1


def test_the_first_run_goes_by_the_class(products):
    found = {vendor: counts(start(host_on(products, vendor))) for vendor in ("nvidia", "apple", "arm")}
    assert found == {"nvidia": (8, 8, 1), "apple": (32, 32, 32), "arm": (120, 120, 120)}


def test_a_fast_gpu_keeps_its_lists(products):
    host = host_on(products, "nvidia")
    first = start(host)
    for milliseconds in (400, 11, 90, 0, 11, float("nan"), 25):  # a first run is slow, and others may be held up
        host.learn(first, milliseconds)
        assert start(host) is first
    assert counts(first) == (8, 8, 1)


@pytest.mark.parametrize(
    ("vendor", "operations_a_ms"), [("nvidia", 2e9), ("apple", 2e7), ("apple", 1e10), ("arm", 5e8)]
)
def test_slices_follow_the_speed_shown(products, vendor, operations_a_ms):
    host = host_on(products, vendor)
    milliseconds = 8 * PRODUCT / operations_a_ms
    for _ in range(2):
        host.learn(start(host), milliseconds)
    dispatches, _, slices = counts(start(host))
    assert 12 <= milliseconds / slices <= max(50, pacing.LEAST_RANGE_OPERATIONS / operations_a_ms)
    assert dispatches >= slices


def test_a_gpu_that_slows_down_gets_shorter_slices(products):
    host = host_on(products, "apple")
    host.learn(start(host), 100)
    assert counts(start(host))[2] == 8
    for _ in range(4):
        host.learn(start(host), 800)
    assert 800 / counts(start(host))[2] <= 2 * pacing.SLICE_MS


def test_ranges_cover_a_folded_grid_once():
    bundle = bundles.build(model_from_text("(float[n] x) => (y) { y = Neg(x) }"))
    whole, cut = (host_on(bundle, vendor) for vendor in ("nvidia", "arm"))
    for host in (whole, cut):
        host.allow(2**31)
    lists = [host.start(0, pack_integers([400_000_001])) for host in (whole, cut)]
    ((_, _, x, y, *_),), ranges = ([o for code, o in split_commands(each.commands) if code == 1] for each in lists)
    assert y > 1
    assert all(each[3:5] == (1, 1) and each[2] <= 65535 for each in ranges)
    field = len(np.trim_zeros(np.frombuffer(lists[1].uniforms, "<u4", 4, ranges[1][5]), "b")) - 1
    firsts = [int.from_bytes(lists[1].uniforms[each[5] + 4 * field :][:4], "little") for each in ranges]
    assert [*firsts, x * y] == [0, *np.cumsum([each[2] for each in ranges])]


def test_a_short_dispatch_of_fixed_size_gains_no_uniform():
    bundle = bundles.build(model_from_text("(float[512,512] x) => (y) { y = MatMul(x, x) }"))
    assert all("uniform" not in shader.bindings for shader in read_description(bundle).shaders)


def test_a_shader_that_looks_at_its_grid_is_never_cut():
    source = read_source("range")
    assert not can_take_range(Dispatch("range", source, (), (), (64, 1, 1)))
    assert can_take_range(Dispatch("map", read_source("map"), (), (), (64, 1, 1)))
    assert not can_take_range(Dispatch("map", read_source("map"), (), (), (64, 1, 2)))


def read_source(name):
    return next((EXPECTED / "eight_bits").glob(f"*_{name}.wgsl")).read_text("utf-8")


@pytest.fixture(scope="module")
def sliced():
    """A product, a softmax, and a lookup that checks its indices, on a device that seems to be very slow."""
    w, table = random_array((32, 96)), random_array((50, 32), seed=1)
    text = "(int64[n] ids) => (y) { x = Gather(table, ids)  p = MatMul(x, w)  s = Softmax(p)  y = Sin(s) }"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pacing, "first_slice", lambda gpu: 10**6)
        patch.setattr(pacing, "LEAST_RANGE_OPERATIONS", 1000)
        patch.setattr(pacing, "_WORKGROUPS_A_PROCESSOR", 1)
        bundle = bundles.build(model_from_text(text, w=w, table=table))
    ids = np.arange(3001) % 50
    weights = np.exp(table[ids].astype("float64") @ w)
    return bundle, ids, np.sin(weights / weights.sum(1, keepdims=True)).astype("float32")


def test_python_runs_ranges_and_learns(sliced, monkeypatch):
    bundle, ids, expected = sliced
    times = []
    learn = HostProgram.learn
    monkeypatch.setattr(HostProgram, "learn", lambda *given: (times.append(given[2]), learn(*given)))
    with load(bundle) as model:
        launches = [each.launch for each in model.profile({"ids": ids})]
        assert all(launches.count(each) > 1 for each in launches)
        times.clear()
        assert_close(model.run({"ids": ids})["y"], expected)
    assert len(times) == 1
    assert times[0] > 0


def test_javascript_runs_ranges_and_stays_one_slice_ahead(js, sliced):
    bundle, ids, expected = sliced
    body = """const { queue } = spy.device;
        const done = queue.onSubmittedWorkDone.bind(queue);
        let [ahead, most, slices] = [0, 0, 0];
        queue.onSubmittedWorkDone = () => (slices++, (most = Math.max(most, ++ahead)), done().then(() => ahead--));
        return [(await model.run({ ids: values[0] })).y, most, slices];"""
    y, most, slices = with_model(js, bundle, body, ids)
    assert_close(y, expected)
    assert (most, slices > 8) == (2, True)


def test_javascript_learns_only_from_lists_that_wait_for_no_other(deno):
    body = """const { instantiate } = WebAssembly;
        const times = [];
        WebAssembly.instantiate = async (code) => {
          const { exports } = (await instantiate(code)).instance;
          return { instance: { exports: { ...exports, learn: (work, ms) => times.push(work > 0 && ms >= 0) } } };
        };
        const spied = await load(url, { device: spy.device }).finally(() => (WebAssembly.instantiate = instantiate));
        for (let i = 0; i < 2; i++) await spied.run(rows(1));
        await Promise.all([spied.run(rows(1)), spied.run(rows(1))]);
        spied.dispose();
        return times;"""
    assert with_model(deno, bundles.layers(), body) == [True, True, True, False]
