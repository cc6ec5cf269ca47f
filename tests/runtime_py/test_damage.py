"""A damaged bundle gives the right answer or one of our errors, and never another answer or another exception."""

import hashlib
import json
import random
import shutil

import numpy as np
import pytest
import wasmtime

from tests.support import model_from_text, random_array
from webgpu_compile.compiler import compile_model
from webgpu_compile.runtime import BundleError, Error, load

W, B, X = random_array((40, 40)), random_array((40,)), random_array((3, 40))
MANIFEST = "ndarray-cache.json"


def build(folder):
    model = model_from_text("(float[n,40] x) => (y) { h = MatMul(x, w)  y = Add(h, b) }", w=W, b=B)
    compile_model(model, folder / "dist", db=folder / "db")
    return folder / "dist"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return build(tmp_path_factory.mktemp("original"))


@pytest.fixture
def bundle(original, tmp_path):
    return shutil.copytree(original, tmp_path / "dist")


def assert_right(folder):
    with load(folder) as model:
        (y,) = model.run({"x": X}).values()
    np.testing.assert_allclose(y, X @ W + B, rtol=1e-4, atol=1e-4)


def edit(path, keys, value):
    document = parent = json.loads(path.read_text())
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("pattern", ["model.json", MANIFEST, "model.wasm", "shaders/*", "params_shard_0.bin"])
@pytest.mark.parametrize(
    "damage",
    [None, lambda data: b"", lambda data: data[:-9], lambda data: data + b"x", lambda data: b"<!doctype html>404"],
    ids=["missing", "empty", "cut", "longer", "html"],
)
def test_names_a_damaged_file(bundle, pattern, damage):
    for path in bundle.glob(pattern):
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(BundleError, match=pattern.rstrip("*")) as caught:
        load(bundle)
    assert "webgpu-compile" in caught.value.remedy


@pytest.mark.parametrize(
    "file, keys, value, message",
    [
        ("model.json", ["version"], 3, "format version 3.*\nupgrade"),
        ("model.json", ["format"], "layers-model", "not written by webgpu-compile"),
        ("model.json", ["wasm", "path"], "../model.wasm", "not a plain path"),
        ("model.json", ["shaders", 0, "path"], "/tmp/shader.wgsl", "not a plain path"),
        ("model.json", ["functions", 0, "buffers"], [999], "out of range"),
        ("model.json", ["weightsDigest"], "0", "belong to another model"),
        (MANIFEST, ["metadata", "version"], 2, "format version 2"),
        (MANIFEST, ["metadata"], {"ParamSize": 2}, "not written by webgpu-compile"),
        (MANIFEST, ["records"], [], "do not cover"),
        (MANIFEST, ["records", 0, "dataPath"], "..\\shard.bin", "not a plain path"),
        (MANIFEST, ["records", 0, "sha256"], "0" * 64, "checksum does not match"),
        (MANIFEST, ["records", 0, "records", 0, "format"], "zip", "damaged"),
        (MANIFEST, ["records", 0, "records", 0, "byteOffset"], 16, "overlaps"),
        (MANIFEST, ["records", 0, "records", 0, "tensorOffset"], 4, "do not cover"),
    ],
)
def test_refuses_an_edit(bundle, file, keys, value, message):
    edit(bundle / file, keys, value)
    with pytest.raises(BundleError, match=message):
        load(bundle)


def test_ignores_unknown_keys(bundle):
    edit(bundle / "model.json", ["functions", 0, "later"], [1])
    edit(bundle / MANIFEST, ["records", 0, "later"], {})
    assert_right(bundle)


def test_refuses_another_programs_wasm(bundle):
    code = wasmtime.wat2wasm('(module (func (export "start")))')
    (bundle / "model.wasm").write_bytes(code)
    edit(bundle / "model.json", ["wasm", "sha256"], hashlib.sha256(code).hexdigest())
    with pytest.raises(BundleError, match="not a host program"):
        load(bundle)


def test_a_failed_load_leaves_no_half_filled_weights(bundle):
    shard = bundle / "params_shard_0.bin"
    content = shard.read_bytes()
    with load(bundle, functions=[]) as model:
        shard.write_bytes(bytes(len(content)))
        with pytest.raises(BundleError, match="checksum"):
            model.run({"x": X})
        shard.write_bytes(content)
        np.testing.assert_allclose(model.run({"x": X})["y"], X @ W + B, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("file", ["model.json", "model.wasm"])
@pytest.mark.parametrize("content", [None, b"", b'{"form'])
def test_building_again_mends_it(bundle, tmp_path, file, content):
    (bundle / file).unlink() if content is None else (bundle / file).write_bytes(content)
    assert_right(build(tmp_path))


def test_building_leaves_another_tools_model_json_alone(tmp_path):
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist/model.json").write_text('{"format": "layers-model"}')
    with pytest.raises(BundleError, match="in the way"):
        build(tmp_path)
    assert (tmp_path / "dist/model.json").read_text() == '{"format": "layers-model"}'


def places(document, keys=()):
    children = document.items() if isinstance(document, dict) else enumerate(document)
    for key, child in children:
        yield (*keys, key)
        if isinstance(child, dict | list):
            yield from places(child, (*keys, key))


@pytest.mark.parametrize("file", ["model.json", MANIFEST])
def test_fuzzed_json(bundle, file):
    generator = random.Random(0)
    path = bundle / file
    content = path.read_bytes()
    values = [None, 0, 1, 3, -1, 4096, 2**31, 2**53, 1e400, "", "uniform", "state", "\ud800", [], [0], {}, True]
    everywhere = list(places(json.loads(content)))
    refused = 0
    for round_ in range(210):
        if round_ % 3:
            edit(path, generator.choice(everywhere), generator.choice(values))
        else:
            at = generator.randrange(len(content))
            path.write_bytes(content[:at] + bytes([content[at] ^ 1 << generator.randrange(8)]) + content[at + 1 :])
        try:
            assert_right(bundle)
        except Error:
            refused += 1
        path.write_bytes(content)
    assert 50 < refused < 210
