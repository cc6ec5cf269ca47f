"""Every file that a stage reads counts, for the stage itself and for Make, however it is named or saved."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import model_from_text, random_array, run_cli
from tests.support.samples import layers, save
from webgpu_compile.compiler.selection.database import open_database, read_database
from webgpu_compile.compiler.sources.param_files import param_files
from webgpu_compile.compiler.stages import depfiles
from webgpu_compile.compiler.target import DESKTOP, read_target
from webgpu_compile.runtime import load

CHAIN = ["import", "model.onnx", "build", "export-params"]


def is_due(stamp):
    Path("Makefile").write_text(f"{stamp}.done:\n\ttrue\ninclude {stamp}.d\n")
    status = subprocess.run(["make", "--question"], check=False).returncode
    assert status in (0, 1)
    return bool(status)


@pytest.mark.parametrize("changed", ["small", "twin"])
def test_a_file_for_each_tensor(folder, changed):
    weights = {"small": np.float32([2]), "large": random_array((600,)), "twin": random_array((600,))}
    model = model_from_text("(float[600] x) => (y) { a = Mul(x, small) b = Add(a, large) y = Mul(b, twin) }", **weights)
    save(model, save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    run_cli(*CHAIN)
    assert not is_due("dist.work/import")
    weights[changed] += 1
    weights[changed].tofile(changed)
    assert "has changed since" in run_cli("run", "--check", status=1).stderr
    assert is_due("dist.work/import")
    run_cli(*CHAIN)
    expected = (weights["small"] + weights["large"]) * weights["twin"]
    np.testing.assert_allclose(load("dist").run({"x": np.ones(600)})["y"], expected, atol=1e-5)


def test_a_sparse_weight_in_a_file_of_its_own(folder):
    model = model_from_text("(float[1200] x) => (y) { y = Add(x, w) }")
    values, places = onnx.numpy_helper.from_array(np.zeros(600, "float32"), "w"), np.arange(0, 1200, 2)
    onnx.external_data_helper.set_external_data(values, "values")
    values.ClearField("raw_data")
    model.graph.sparse_initializer.add(values=values, indices=onnx.numpy_helper.from_array(places), dims=[1200])
    Path("model.onnx").write_bytes(model.SerializeToString())
    for seed in range(2):
        random_array((600,), seed=seed).tofile("values")
        run_cli(*CHAIN, "run", "--check")
        assert np.array_equal(load("dist").run({"x": np.zeros(1200)})["y"][::2], random_array((600,), seed=seed))


def test_the_depfile_lists_the_files_of_every_function(folder):
    save(layers(), "a.onnx", save_as_external_data=True, location="a.data")
    save(model_from_text("(float[2] x, float[1] k) => (y) { y = Mul(x, k) }"), "b.onnx")
    Path("k.json").write_text("[3]", encoding="utf-16")
    for _ in ("imported", "skipped"):
        run_cli("import", "a.onnx", "import", "b.onnx", "--add", "--function", "b", "--const", "k=k.json")
        rule = Path("dist.work/import.d").read_text().replace("\\\n", "").splitlines()[0]
        assert rule.split() == ["dist.work/import.done:", "a.onnx", "a.data", "b.onnx", "k.json"]
    Path("k.json").write_text("[4]")
    assert "has changed since" in run_cli("build", status=1).stderr


def test_make_notices_lost_files_and_stand_ins(folder):
    save(layers())
    run_cli(*CHAIN)
    assert (is_due("dist.work/build"), is_due("dist.work/export-params")) == (False, False)
    next(Path("dist/shaders").iterdir()).unlink()
    run_cli("export-params", "--stand-in-weights")
    assert (is_due("dist.work/build"), is_due("dist.work/export-params")) == (True, True)


def test_every_shard_of_detached_weights_counts(folder):
    record = {"name": "w", "shape": [1], "dtype": "float32", "format": "raw", "nbytes": 4, "byteOffset": 0}
    manifest = {"records": [{"dataPath": "small.bin", "records": [record]}]}
    Path("ndarray-cache.json").write_text(json.dumps(manifest), encoding="utf-16")
    Path("small.bin").write_bytes(bytes(4))
    assert {folder / "small.bin", folder / "ndarray-cache.json"} <= set(param_files(folder))


SPELLED = ["Ann's model (1).onnx", "a=b;c#d$e f:g|h", "100%.data", "w[1]*?.bin", "模型", "export"]
UNSPELLED = ["a\\b", "a\nb", "model (1)", "~a", "a&", "define"]


@pytest.mark.parametrize("name", SPELLED + UNSPELLED)
def test_make_understands_any_name(folder, name):
    for age, file in enumerate([name, "stage.done", "w1.bin"]):
        Path(file).touch()
        os.utime(file, (age + 1, age + 1))
    Path("stage.d").write_bytes(depfiles.rules(Path("stage.done"), [folder / name]))
    assert is_due("stage") == (name in UNSPELLED)
    Path(name).touch()
    assert is_due("stage")
    Path(name).unlink()
    assert is_due("stage")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-8-sig", "utf-32"])
def test_a_target_in_any_encoding(folder, encoding):
    Path("gpu.json").write_text(json.dumps({"devices": [{"limits": DESKTOP.limits}]}) + "\r\n", encoding=encoding)
    assert read_target("gpu.json").limits == DESKTOP.limits


def test_a_database_that_powershell_joined(folder):
    original = next((Path(__file__).parents[1] / "fixtures/version1").rglob("*.jsonl"))
    records, text, path = read_database(original), original.read_text("utf-8"), Path("tuning.jsonl")
    assert records
    path.write_text(text, encoding="utf-16", newline="\r\n")
    with open_database(path) as (found, append):
        assert found == records
        append(records[0])
    with path.open("a", encoding="utf-16-le", newline="\r\n") as file:
        file.write(text)
    assert read_database(path) == [*records, records[0], *records]
