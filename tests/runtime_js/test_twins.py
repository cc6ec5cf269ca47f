"""One set of cases for the Python runtime and for the JavaScript one in each of its hosts, so they cannot drift."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.host.programs import build_steps
from tests.support import assert_close, model_from_text, random_array, reference_outputs
from tests.support.limits import small_bundle
from tests.support.web import bundles
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.ir.program import Allocate, Assign, Copy, Input, Loop, Output, State
from webgpu_compile.runtime import BundleError, DeviceError, InputError

TYPES = {
    "float16": [-65504, 6e-8, 0.1], "float": [-3e38, 1.5, 0.1], "double": [-1e30, 0.25, 3], "bool": [1, 0, 1],
    "int8": [-128, 127, 0], "int16": [-32768, 32767, 0], "int32": [-(2**31), 2**31 - 1, 0],
    "int64": [-(2**31), 2**31 - 1, 0], "uint8": [0, 255, 1], "uint16": [0, 65535, 1], "uint32": [0, 2**32 - 1, 1],
    "uint64": [0, 2**32 - 1, 1],
}  # fmt: skip


# The files that one runtime alone has, each with what makes its platform need it.
ONLY_IN_PYTHON = {
    "adapters": "a browser chooses the adapter itself",
    "browsers": "JavaScript is in one already",
    "native": "wgpu-py's wrappers are slow",
    "profiling": "a page's profiler is the device page's, so that visitors do not download it",
}
ONLY_IN_JAVASCRIPT = {
    "ample-device": "as ort and tvmjs",
    "benchmark": "a page has no `bench` command",
    "calibrate": "a page has no `tune` command",
    **{f"calibration-{part}": "as calibrate" for part in ("search", "timing", "trials")},
    "halves": "numpy has float16",
    "hash-worker": "Chromium hashes on the page's thread",
    "image": "pictures come from the page, and go to its canvas",
    **{f"image-{part}": "as image" for part in ("canvas", "layout")},
    "ort": "it is the interface of onnxruntime-web",
    **{f"ort-{part}": "as ort" for part in ("buffers", "tensor")},
    "passes": "as image",
    "random": "there is no numpy",
    "scratch": "shards come as streams",
    "signature": "it carries a bundle's TypeScript types",
    "transformers": "it is a back end for transformers.js",
    **{f"transformers-{part}": "as transformers" for part in ("decoder", "operators", "sessions")},
    "tvmjs": "it is the interface of TVM's web runtime",
    **{f"tvmjs-{part}": "as tvmjs" for part in ("arrays", "canvas", "context", "functions")},
    "uploads": "a browser's writeBuffer copies twice",
    "vendors": "Python has them in adapters",
    "waiting": "browsers notice late that the GPU has finished",
}


def test_the_runtimes_have_the_same_files():
    root = Path(__file__).parents[2]
    own_names = {"__init__": "index", "generation": "generate"}  # a module must not hide the function `generate`
    python = {own_names.get(path.stem, path.stem).replace("_", "-") for path in root.glob("runtime_py/*.py")}
    javascript = {path.stem for path in root.glob("runtime_js/*.js")}
    assert (python - javascript, javascript - python) == (ONLY_IN_PYTHON.keys(), ONLY_IN_JAVASCRIPT.keys())


def floats(*shape):
    return random_array(shape)


def ints(*values):
    return np.array(values, "int64")


# The model, its weights, and the inputs of successive runs.
CASES = {
    "changing shapes": (
        "(float[b,n,20] x) => (y) { h = MatMul(x, w)  y = Softmax(h) }",
        {"w": floats(20, 9)},
        [{"x": floats(*shape, 20)} for shape in [(1, 3), (2, 70), (1, 3), (0, 5), (3, 1)]],
    ),
    "every type": (
        "({}) => ({}) {{ {} }}".format(
            ", ".join(f"{kind}[3] x_{kind}" for kind in TYPES),
            ", ".join(f"y_{kind}" for kind in TYPES),
            " ".join(f"y_{kind} = Concat<axis=0>(x_{kind}, x_{kind})" for kind in TYPES),
        ),
        {},
        [
            {
                f"x_{kind}": np.array(values, kind.replace("float", "float32") if kind == "float" else kind)
                for kind, values in TYPES.items()
            }
        ],
    ),
    "two words": (
        "(int64[n] key, double[n] t) => (y, z) { y = BitwiseXor(key, salt)  z = Sub(t, epoch) }",
        {"salt": ints(2**40 + 1), "epoch": np.float64(1.7e9)},
        [{"key": ints(-(2**63), 2**53 + 1, 7), "t": 1.7e9 + np.arange(3) / 8}],
    ),
    "no kernel": ("(float x) => (y, z) { y = Identity(x)  z = Identity(w) }", {"w": floats(5)}, [{"x": floats()}]),
    "convolution": (
        "(float[1,3,h,w] x) => (y) { c = Conv<pads=[1,1,1,1]>(x, k)  y = Relu(c) }",
        {"k": floats(8, 3, 3, 3)},
        [{"x": floats(1, 3, 9, 7)}, {"x": floats(1, 3, 4, 20)}],
    ),
    "values that steer a shape": (
        "(float[n] x, int64[1] end) => (y) { y = Slice(x, start, end) }",
        {"start": ints(1)},
        [{"x": floats(6), "end": ints(end)} for end in (3, -1, 2**63 - 1, 0)],
    ),
    "a shape from the GPU": (
        "(float[n] x) => (y) { positive = Greater(x, zero)  y = NonZero(positive) }",
        {"zero": np.float32(0)},
        [{"x": floats(9)}, {"x": -np.ones(4, "float32")}, {"x": floats(300)}],
    ),
    "a branch on a computed value": (
        """(float[n] x) => (float[n] y) { sum = ReduceSum<keepdims=0>(x)  positive = Greater(sum, zero)
           y = If(positive) <then_branch = a () => (float[n] p) { p = Exp(x) },
                             else_branch = b () => (float[n] q) { q = Neg(x) }> }""",
        {"zero": np.float32(0)},
        [{"x": sign * np.abs(floats(5))} for sign in (1, -1, 1)],
    ),
    "a loop that ends on a computed value": (
        """(float[2] x) => (float[2] y, float[k,2] all) { y, all = Loop(most, yes, x)
           <body = g (int64 i, bool go, float[2] v) => (bool more, float[2] next, float[2] seen) {
               next = Add(v, v)  seen = Identity(v)  top = ReduceMax<keepdims=0>(next)  more = Less(top, limit) }> }""",
        {"most": np.int64(40), "yes": np.True_, "limit": np.float32(100)},
        [{"x": np.float32([1, start])} for start in (2, 90, 30)],
    ),
}


@functools.cache
def compiled_case(name):
    text, weights, _ = CASES[name]
    model = model_from_text(text, **weights)
    return model, bundles.build(model)


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(load_anywhere, name):
    source, bundle = compiled_case(name)
    with load_anywhere(bundle) as model:
        for inputs in CASES[name][2]:
            actual, expected = model.run(inputs), reference_outputs(source, inputs)
            assert list(actual) == list(expected)
            for key, value in expected.items():
                assert_close(actual[key], value, name=key)


@functools.cache
def paged_case():
    source = model_from_text("(float[n,37] x) => (y) { a = Add(x, b)  y = Transpose(a) }", b=floats(37))
    return source, small_bundle(source, bundles.new_folder().parent)


def test_a_padded_convolution_without_barriers_compiles_on_swiftshader(node):
    text, weights, (inputs, *_) = CASES["convolution"]
    model = model_from_text(text, **weights)
    found = node.run(bundles.build(model, gpu_classes="cpu"), inputs)
    assert_close(found["y"], reference_outputs(model, inputs)["y"])


@pytest.mark.parametrize("parts", ["x, near", "x, near, x, near, near, x"])
def test_a_product_of_a_ragged_concatenation_compiles_on_swiftshader(node, parts):
    text = f"""(float[1,3,128,128] x) => (y) {{ near = Conv<pads=[1,1,1,1], group=3>(x, blur)
        joined = Concat<axis=1>({parts})  mixed = Conv(joined, mix)  active = LeakyRelu(mixed)
        y = Conv<pads=[1,1,1,1], group=3>(active, blur) }}"""
    model = model_from_text(text, blur=floats(3, 1, 3, 3), mix=floats(3, 3 * len(parts.split()), 1, 1))
    inputs = {"x": floats(1, 3, 128, 128)}
    found = node.run(bundles.build(model, gpu_classes="cpu"), inputs)
    assert_close(found["y"], reference_outputs(model, inputs)["y"])


def test_inputs_and_outputs_may_lie_in_several_buffers(load_anywhere):
    source, bundle = paged_case()
    with load_anywhere(bundle) as model:
        for rows in (3, 1001, 1001, 500):
            inputs = {"x": floats(rows, 37)}
            assert_close(model.run(inputs)["y"], reference_outputs(source, inputs)["y"])


def test_bad_inputs_are_refused_and_the_model_goes_on(load_anywhere):
    refusals = [
        ({}, {}, "ids"),
        ({"ids": ints(1), "idz": ints(1)}, {}, "idz"),
        ({"ids": ints(1)[None]}, {}, "input 'ids'"),
        ({"ids": np.float32([0.5])}, {}, "input 'ids'"),
        ({"ids": ints(2**40)}, {}, "input 'ids'.*1099511627776 does not fit"),
        ({"ids": ints(3, 10_000)}, {}, "Gather"),
        ({"ids": ints(1)}, {"outputs": ["z"]}, "'z'"),
        ({"ids": ints(1)}, {"function": "other"}, "'other'"),
    ]
    with load_anywhere(bundles.embedding()) as model:
        for inputs, options, message in refusals:
            with pytest.raises(InputError, match=message):
                model.run(inputs, **options)
            assert_close(model.run({"ids": ints(0, 9999, -2)})["y"], bundles.TABLE[[0, 9999, -2]] * bundles.W)


def test_functions_load_and_release_by_themselves(load_anywhere):
    x = floats(3, 64)
    with load_anywhere(bundles.layers()) as model:
        with pytest.raises(InputError, match="input 'x': axis 1 has size 5, but the model needs 64"):
            model.run({"x": floats(3, 5)})
        for released in ("main", "first", "embed"):
            model.release_function(released)
            assert_close(model.run({"x": x}, function="first")["y"], x * bundles.W)
            [(name, y)] = model.run({"x": x}, outputs=["y"]).items()
            assert name == "y"
            assert_close(y, x * bundles.W * bundles.V)


def test_state_grows_survives_a_failed_run_and_resets(load_anywhere):
    with load_anywhere(bundles.history()) as model:
        for step in range(12):
            assert model.run({"x": np.int32([2 * step, 2 * step + 1])})["y"].tolist() == list(range(2 * step + 2))
        with pytest.raises(InputError, match="too many"):
            model.run({"x": np.zeros(50, "int32")})
        with pytest.raises(InputError, match="input 'past': it is a cache"):
            model.run({"x": np.int32([]), "past": np.int32([])})
        assert model.run({"x": np.int32([])})["y"].tolist() == list(range(24))
        model.reset()
        assert model.run({"x": np.int32([7])})["y"].tolist() == [7]


def test_buffers_grow_and_are_freed_by_one_rule(load_anywhere):
    with load_anywhere(bundles.layers()) as model:
        held = []
        for rows in (4, 5, 8, 9, 40, 1):
            assert list(model.run({"x": floats(rows, 64)}, outputs=["y", "h"])) == ["y", "h"]
            held.append(model.memory()["activation"])
        assert [4 * size / held[0] for size in held] == [4, 8, 8, 16, 40, 40]
        model.release_function("embed")
        assert model.memory() == {"weight": 2 * bundles.W.nbytes, "derived": 0, "activation": 0, "state": 0}


def test_a_cache_grows_as_asked_and_outlasts_a_run_that_is_too_large(load_anywhere, tmp_path):
    n, past, spare = expr.symbol("n"), expr.symbol("past"), expr.symbol("spare")
    inputs = [Input("x", "int32", (n,), "x"), Input("spare", "int64", (), "spare", values=(spare,))]
    steps = [Allocate("cache", past + n + spare, keep=True), Copy("x", "cache", n, 0, past)]
    outputs, states = [Output("y", "int32", (past + n,), "cache")], [State("past", "cache", past, past + n)]
    build_steps(tmp_path, inputs, outputs, steps, states=states, kept=["cache"])  # so it may not lie in pages
    with load_anywhere(tmp_path) as model:
        held = set()
        for step in range(20):
            model.run({"x": np.int32([step]), "spare": np.int64(0)})
            held.add(model.memory()["state"])
        assert held == {16, 32, 48, 64, 80}
        with pytest.raises(DeviceError, match="a tensor needs"):
            model.run({"x": np.int32([0]), "spare": np.int64(2**30 - 32)})
        assert model.run({"x": np.int32([20]), "spare": np.int64(0)})["y"].tolist() == list(range(21))


def test_values_and_seeds_that_the_host_program_cannot_take_are_refused(load_anywhere, tmp_path):
    count = expr.symbol("count")
    inputs = [Input("x", "int32", (2,), "x"), Input("count", "uint64", (), "count", values=(count,))]
    build_steps(tmp_path, inputs, [Output("y", "int32", (expr.select(count < 2, 1, 2),), "x")], [])
    with load_anywhere(tmp_path) as model:
        with pytest.raises(InputError, match="its value 9223372036854775808 is too large"):
            model.run({"x": np.int32([4, 5]), "count": np.uint64(2**63)})
        for seed in (True, -1, 2**32, 0.5):
            with pytest.raises(InputError, match=r"seed: .* is not a whole number"):
                model.run({"x": np.int32([4, 5]), "count": np.uint64(1)}, seed=seed)


def test_a_long_loop_pauses_and_its_result_grows(load_anywhere, tmp_path):
    count, i = expr.symbol("count"), expr.symbol("i")
    inputs = [Input("x", "int32", (2,), "x"), Input("count", "int64", (), "count", values=(count,))]
    body = (Allocate("y", (i + 1) * 2, keep=True), Copy("x", "y", 2, 0, i * 2), Assign((i,), (i + 1,)))
    build_steps(tmp_path, inputs, [Output("y", "int32", (i, 2), "y")], [Assign((i,), (0,)), Loop(i < count, body)])
    with load_anywhere(tmp_path) as model:
        assert model.run({"x": np.int32([4, 5]), "count": np.int64(9000)})["y"].tolist() == [[4, 5]] * 9000


def test_weights_stored_as_bfloat16(load_anywhere):
    with load_anywhere(halved_bundle()) as model:
        assert_close(model.run({"x": np.ones((1, 64), "float32")})["y"][0], EXACT_IN_BFLOAT16)


EXACT_IN_BFLOAT16 = np.round(bundles.W * 16) / 4


@functools.cache
def halved_bundle():
    model = model_from_text("(float[n,64] x) => (y) { y = Mul(x, w) }", w=EXACT_IN_BFLOAT16)
    return bundles.build(model, encoding="f32-to-bf16")


def test_names_stay_text(load_anywhere):
    inputs = {name: np.float32([i]) for i, name in enumerate(bundles.HOSTILE_NAMES)}
    with load_anywhere(bundles.hostile()) as model:
        assert model.run(inputs) == {f"-{name}": -value for name, value in inputs.items()}


MANIFEST = "ndarray-cache.json"
RECORD = ["records", 0, "records", 0]
EDITS = [
    ("model.json", ["version"], 3, BundleError, "format version 3"),
    ("model.json", ["format"], "layers-model", BundleError, "not written by webgpu-compile"),
    ("model.json", ["wasm", "path"], "../model.wasm", BundleError, "model.json.*path"),
    ("model.json", ["wasm", "sha256"], "0" * 64, BundleError, "model.wasm.*checksum"),
    ("model.json", ["shaders", 0, "path"], "/shader.wgsl", BundleError, "model.json.*path"),
    ("model.json", ["shaders", 0, "sha256"], "0" * 64, BundleError, "wgsl.*checksum"),
    ("model.json", ["weightsDigest"], "0", BundleError, MANIFEST),
    ("model.json", ["limits", "maxComputeWorkgroupStorageSize"], 2**30, DeviceError, "maxComputeWorkgroupStorageSize"),
    ("model.json", ["features"], ["time-travel"], DeviceError, "time-travel"),
    (MANIFEST, ["metadata", "version"], 2, BundleError, "format version 2"),
    (MANIFEST, ["records"], [], BundleError, "do not cover"),
    (MANIFEST, ["records", 0, "dataPath"], "..\\shard.bin", BundleError, f"{MANIFEST}.*[Pp]ath"),
    (MANIFEST, ["records", 1, "sha256"], "0" * 64, BundleError, "params_shard_1.bin.*checksum"),
    (MANIFEST, [*RECORD, "format"], "zip", BundleError, MANIFEST),
    (MANIFEST, [*RECORD, "byteOffset"], 2**20, BundleError, MANIFEST),
    (MANIFEST, [*RECORD, "tensorOffset"], 4, BundleError, "do not cover"),
]


def test_damaged_bundles_are_refused(load_anywhere, tmp_path):
    bundle = shutil.copytree(bundles.embedding(), tmp_path / "dist")
    for file, keys, value, kind, message in EDITS:
        original = (bundle / file).read_text()
        document = json.loads(original)
        functools.reduce(lambda parent, key: parent[key], keys[:-1], document)[keys[-1]] = value
        (bundle / file).write_text(json.dumps(document))
        with pytest.raises(kind, match=message):
            load_anywhere(bundle)
        (bundle / file).write_text(original)

    for name in ("model.json", MANIFEST, "model.wasm", "params_shard_2.bin"):
        original = (bundle / name).read_bytes()
        for content in (b"", original[:-9], original + b"x", b"<!doctype html>Not found", None):
            (bundle / name).unlink() if content is None else (bundle / name).write_bytes(content)
            with pytest.raises(BundleError, match=name):
                load_anywhere(bundle)
        (bundle / name).write_bytes(original)
