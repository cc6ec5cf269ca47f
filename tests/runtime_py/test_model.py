"""A loaded model: kept tensors, several functions, caching, threads and memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import wgpu

from tests.support import compiled, model_from_text, random_array
from tests.support.web import bundles
from webgpu_compile.compiler import compile_model
from webgpu_compile.compiler.host import pacing
from webgpu_compile.runtime import DeviceError, Error, GpuTensor, InputError, adapters, load, native
from webgpu_compile.runtime.device import STAGING, open_device

W, V = random_array((64, 64), seed=1) / 8, random_array((64, 64), seed=2) / 8
TWO_LAYERS = model_from_text("(float[n,64] x) => (h, y) { h = MatMul(x, w)  y = MatMul(h, v) }", w=W, v=V)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """`main` uses W and V, and `first` only W."""
    folder = tmp_path_factory.mktemp("model")
    compile_model(TWO_LAYERS, folder / "dist", db=folder / "db")
    one_layer = model_from_text("(float[n,64] x) => (y) { y = MatMul(x, w) }", w=W)
    compile_model(one_layer, folder / "dist", db=folder / "db", function="first", add=True)
    return folder / "dist"


@pytest.fixture
def model(bundle):
    with load(bundle) as loaded:
        yield loaded


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **keywords: calls.append(args) or original(*args, **keywords))
    return calls


def test_repeated_runs_see_their_own_inputs(model):
    for seed, rows in enumerate([3, 3, 3, 3, 70, 3, 3, 70, 70, 70, 0, 1]):
        x = random_array((rows, 64), seed=seed)
        close(model.run({"x": x})["y"], x @ W @ V)


def test_a_run_is_one_submission_with_nothing_new(model, monkeypatch):
    model.run({"x": random_array((200, 64))})
    model.run({"x": random_array((5, 64))})
    made = [count_calls(monkeypatch, wgpu.backends.wgpu_native.GPUDevice, f"create_{kind}")
            for kind in ("bind_group", "buffer", "shader_module")]  # fmt: skip
    submissions = count_calls(monkeypatch, native.Queue, "submit")
    for rows in (5, 5, 5, 200):
        model.run({"x": random_array((rows, 64))})
    assert made == [[], [], []]
    assert [len(command_buffers) for _, command_buffers in submissions] == [1] * 4


def test_a_new_shape_compiles_no_shader(model, monkeypatch):
    modules = count_calls(monkeypatch, wgpu.backends.wgpu_native.GPUDevice, "create_shader_module")
    for rows in (1, 2, 17, 600):
        model.run({"x": random_array((rows, 64))})
    assert modules == []


def test_changing_shapes_do_not_grow_memory(model):
    def sweep():
        for rows in range(100, 0, -1):
            model.run({"x": np.zeros((rows, 64), "float32")})
        return model.memory()

    assert sweep() == sweep()


def test_kept_tensors_pass_between_functions(model):
    x = random_array((4, 64))
    first = model.run({"x": x}, keep_on_gpu=["h"])
    model.run({"x": -x}, keep_on_gpu=True)
    assert isinstance(first["h"], GpuTensor) and isinstance(first["y"], np.ndarray)
    assert (first["h"].shape, first["h"].dtype) == ((4, 64), np.float32)
    for _ in range(3):
        close(model.run({"x": first["h"]}, function="first")["y"], x @ W @ W)
    model.close()
    close(first["h"].read(), x @ W)


def test_a_kept_tensor_feeds_another_bundle(model):
    x = random_array((4, 64))
    kept = model.run({"x": x}, keep_on_gpu=True)["h"]
    with compiled(model_from_text("(float[4,64] x) => (y) { y = Relu(x) }")) as other:
        close(other.run({"x": kept})["y"], np.maximum(x @ W, 0))


def test_refuses_what_was_freed(model):
    kept = model.run({"x": random_array((4, 64))}, keep_on_gpu=True)["y"]
    kept.dispose()
    with pytest.raises(InputError, match="input 'x': the tensor was disposed"):
        model.run({"x": kept})
    model.close()
    assert not any(model.memory().values())
    with pytest.raises(Error, match="was closed"):
        model.run({"x": random_array((4, 64))})


def test_functions_load_and_release_their_own_weights(bundle):
    x = random_array((4, 64))
    with load(bundle, functions=["first"]) as model:
        assert model.memory()["weight"] == W.nbytes
        close(model.run({"x": x})["y"], x @ W @ V)
        assert model.memory()["weight"] == W.nbytes + V.nbytes
        model.release_function("main")
        assert model.memory()["weight"] == W.nbytes
        close(model.run({"x": x}, function="first")["y"], x @ W)
        model.release_function("first")
        assert not any(model.memory().values())
        close(model.run({"x": x})["y"], x @ W @ V)


def test_threads_take_turns(model):
    inputs = [random_array((1 + seed % 5, 64), seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(lambda x: model.run({"x": x}), inputs), strict=True):
            close(outputs["y"], x @ W @ V)


def test_an_interrupted_wait_leaves_the_model_usable(model, monkeypatch):
    def interrupt(queue):
        raise KeyboardInterrupt

    x = random_array((4, 64))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(native.Queue, "wait", interrupt)
        model.run({"x": x})
    close(model.run({"x": -x})["y"], -x @ W @ V)


def test_a_state_lost_to_an_error_of_the_gpu_is_not_used(monkeypatch):
    def fail(*_):
        raise native.failure("the device hung")

    with load(bundles.history()) as model:
        model.run({"x": [1]})
        with monkeypatch.context() as patch, pytest.raises(DeviceError, match="hung"):
            patch.setattr(native.Queue, "encode", fail)
            model.run({"x": [2]})
        with pytest.raises(DeviceError, match=r"call reset\(\)"):
            model.run({"x": [3]})
        model.reset()
        assert model.run({"x": [4]})["y"].tolist() == [4]


@pytest.mark.parametrize("spin", [False, True])  # only hardware adapters spin by themselves
def test_waiting_returns_only_once_the_work_is_done(spin):
    device = open_device()
    queue = native.Queue(device.wgpu, spin=spin)
    source, staging = device.buffer(1 << 22), device.buffer(1 << 22, STAGING)
    seen = []
    for value in range(20):
        queue.write(source, 0, np.full(1 << 20, value, "int32"))
        queue.submit([queue.encode([(source, 0, staging, 0, 1 << 22)])])
        queue.wait()
        assert native.lib.wgpuDevicePoll(native.handle(device.wgpu), False, native.ffi.NULL) & 1
        queue.submit([queue.encode([(source, 0, staging, 0, 1 << 22)])])
        queue.read([(staging, 1 << 22)], lambda pages: seen.append(pages[0].cast("i")[-1]))
    assert seen == list(range(20))


def test_a_kernels_fault_names_the_node_and_does_not_stick():
    lookup = model_from_text('(int64[n] ids) => (y) { ["embed"] y = Gather(w, ids) }', w=W)
    with compiled(lookup) as model:
        for keep_on_gpu in (False, True):
            with pytest.raises(InputError, match="embed"):
                model.run({"ids": [0, 64]}, keep_on_gpu=keep_on_gpu)
            close(model.run({"ids": [0, 63]})["y"], W[[0, 63]])


def test_long_work_is_cut_into_submissions(monkeypatch):
    monkeypatch.setattr(pacing, "SUBMISSION_OPERATIONS", 100 * 2 * 64 * 64)
    with compiled(TWO_LAYERS) as model:
        submissions = count_calls(monkeypatch, native.Queue, "submit")
        for rows, expected in [(10, 1), (90, 2), (90, 2), (90, 2)]:
            x = random_array((rows, 64))
            submissions.clear()
            close(model.run({"x": x})["y"], x @ W @ V)
            assert len(submissions) == expected


def test_a_profile_times_each_launch(model):
    times = model.profile({"x": random_array((50, 64))})
    assert len({time.launch for time in times}) == 2
    assert all(0 < time.start_ns <= time.end_ns for time in times)


def test_a_device_gets_only_the_limits_asked_for():
    device = open_device()
    assert device.wgpu.limits["max-compute-invocations-per-workgroup"] == 256
    with pytest.raises(DeviceError, match="the GPU reported an error"):
        device.pipeline("@compute @workgroup_size(32, 16) fn main() {}", [])


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["no such card"], "no adapter matches 'no such card'"),
        (["99"], "no adapter matches '99'"),
        ([None, {"maxBufferSize": 2**52}], "maxBufferSize of 4,503,599,627,370,496"),
        ([None, {}, ["time-travel"]], "the feature 'time-travel'"),
    ],
)
def test_says_what_the_adapter_lacks(arguments, message):
    with pytest.raises(DeviceError, match=message):
        open_device(*arguments)


def test_chooses_an_adapter_by_number_or_name():
    first = adapters.list_adapters()[0]
    assert adapters.choose_adapter("0") is adapters.choose_adapter(first.name.upper()) is first
