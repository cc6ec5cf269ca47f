"""`run`: inputs as people have them, outputs, and what it says when something is wrong."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import model_from_text, one_node_model, random_array, run_cli, run_process
from tests.support.samples import layers, save
from webgpu_compile.compiler import compile_model
from webgpu_compile.runtime import load

X = np.arange(6, dtype="float32").reshape(2, 3) / 4
IDS = np.array([2, 0])
LOOKUP = "(float[n,3] x, int64[n] ids) => (y) { rows = Gather(table, ids)  y = Add(x, rows) }"
TABLE = np.arange(12, dtype="float32").reshape(4, 3)


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    return compile_model(model_from_text(LOOKUP, table=TABLE), tmp_path_factory.mktemp("lookup") / "dist")


def write(name, content):
    """`content` in the format that `name` ends in; bytes as they are."""
    path = Path(name)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif path.suffix == ".npz":
        np.savez(path, **content)
    elif path.suffix == ".pb":
        onnx.save_tensor(onnx.numpy_helper.from_array(content, path.stem), path)
    else:
        np.save(path, content)


def run(bundle, arguments, files, status=0):
    for name, content in files.items():
        write(name, content)
    flags = [word for argument in arguments for word in ("--input", argument)]
    return run_cli("-o", bundle, "run", *flags, "--output", "out.npz", status=status)


JSON = json.dumps({"x": X.tolist(), "ids": IDS.tolist()}, indent=1)


@pytest.mark.parametrize(
    "arguments, files",
    [
        (["in.npz"], {"in.npz": {"x": X, "ids": IDS}}),
        (["in.npz"], {"in.npz": {"x": X.astype("float64"), "ids": IDS.astype("int32")}}),
        (["in.npz"], {"in.npz": {"x": np.asfortranarray(X).astype(">f4"), "ids": IDS.astype(">i8")}}),
        (["x=a b.npy", "ids=числа=1.npy"], {"a b.npy": X, "числа=1.npy": IDS}),
        (["a=1.npz", "ids=b.npz"], {"a=1.npz": {"x": X}, "b.npz": {"arr_0": IDS}}),
        (["x.pb", "ids=input_1.pb"], {"x.pb": X, "input_1.pb": IDS}),
        (["in.json"], {"in.json": JSON.replace("\n", "\r\n").encode("utf-8-sig")}),
        (["in.JSON"], {"in.JSON": JSON.encode("utf-16")}),
        (["x=x.json", "ids=ids.json"], {"x.json": json.dumps(X.tolist()).encode(), "ids.json": b"[2, 0]"}),
    ],
)
def test_reads_inputs(folder, lookup, arguments, files):
    run(lookup, arguments, files)
    np.testing.assert_array_equal(np.load("out.npz")["y"], X + TABLE[IDS])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    "arguments, files, message",
    [
        (["in.npz"], {}, "in.npz: there is no such file"),
        (["in.npz"], {"in.npz": b""}, "numpy did not write this file"),
        (["in.npz"], {"in.npz": b"PK\x03\x04cut off"}, "cannot read it as .npz"),
        (["x=x.npy"], {"x.npy": np.array([Trap()])}, "cannot read it as .npy"),
        (["x=x.pb"], {"x.pb": b"\xff\xff"}, "cannot read it as .pb"),
        (["x=x.json"], {"x.json": b"[[1, 2], [3]]"}, "cannot read it as .json"),
        (["x=x.json"], {"x.json": b'["1"]'}, "other things than real numbers"),
        (["in.json"], {"in.json": b'{"x": 1, "x": 2}'}, "stands twice"),
        (["x=x.csv"], {"x.csv": b"1,2"}, "what kind of file"),
        (["x.npy"], {"x.npy": X}, "--input NAME=x.npy"),
        (["x=x.npy", "x=x.npy"], {"x.npy": X}, "given twice"),
        (["x=x.npy"], {"x.npy": X}, "'ids'"),
        (["in.npz"], {"in.npz": {"x": X, "idz": IDS}}, "mean 'ids'"),
        (["in.npz"], {"in.npz": {"x": X.T, "ids": IDS}}, "input 'x'"),
        (["in.npz"], {"in.npz": {"x": X, "ids": IDS + 0.5}}, "input 'ids'"),
        (["in.npz"], {"in.npz": {"x": X, "ids": IDS + 2**40}}, "input 'ids'"),
        (["in.npz"], {"in.npz": {"x": X, "ids": IDS + 2}}, "Gather"),
    ],
)
def test_refuses_inputs(folder, lookup, arguments, files, message):
    assert message in run(lookup, arguments, files, status=1).stderr
    assert {path.name for path in folder.iterdir()} == set(files)


def test_random_inputs_are_seeded_and_within_the_tables(folder, lookup):
    results = [run_cli("-o", lookup, "run", "--at", "n=300", "--check", "--output", f"{n}.npz") for n in "ab"]
    assert "at n=300" in results[0].stderr
    assert Path("a.npz").read_bytes() == Path("b.npz").read_bytes()
    assert np.load("a.npz")["y"].shape == (300, 3)


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--at", "nn=2"], "mean 'n'"),
        (["--at", "n=2000000000"], "past the limit"),
        (["--function", "mian"], "mean 'main'"),
        (["--device", "no such adapter"], "no such adapter"),
    ],
)
def test_refuses_flags(lookup, flags, message):
    assert message in run_cli("-o", lookup, "run", *flags, status=1).stderr


def test_says_which_adapter_it_used(lookup):
    result = run_cli("--json", "-o", lookup, "devices", "run")
    default = result.reports[0]["devices"][0]
    assert default["name"] in result.stderr
    assert ("a software adapter" in result.stderr) == default["software"]


def test_devices_prints_a_target(folder):
    Path("gpu.json").write_bytes(run_cli("devices", "--json").stdout.replace("\n", "\r\n\r\n").encode())
    run_cli("--target", "gpu.json", "import", save(layers()), "build", "export-params", "run", "--check")


@pytest.mark.skipif(os.name != "posix" or os.uname().sysname != "Linux", reason="hides Linux's drivers")
def test_no_adapter_stops_only_run(folder):
    no_driver = os.environ | {"VK_ICD_FILENAMES": "none.json", "__EGL_VENDOR_LIBRARY_FILENAMES": "none.json"}
    result = run_process("import", save(layers()), "build", "export-params", "run", status=1, env=no_driver)
    assert "mesa-vulkan-drivers" in result.stderr
    run_cli("run", "--check")


@pytest.mark.parametrize(
    "text, answer",
    [
        ('(float[1,3] "input.1") => (input) { input = Add("input.1", one) }', [[2, 3, 4]]),
        ('(float[1,3] "input.1") => (input) { input = Identity("input.1") }', [[1, 2, 3]]),
    ],
)
def test_the_whole_chain(folder, text, answer):
    save(model_from_text(text, one=np.float32(1)))
    write("inputs.npz", {"input.1": np.float32([[1, 2, 3]])})
    line = "-o dist import model.onnx tune build export-params run --input inputs.npz --output out.npz --check"
    run_cli(*line.split())
    assert np.load("out.npz")["input"].tolist() == answer
    assert {path.stem for path in Path("dist.work").glob("*.done")} == {"import", "tune", "build", "export-params"}


def test_any_output_name_is_a_key(folder):
    save(model_from_text('(float[2] x) => (file, "../a b") { file = Neg(x)  "../a b" = Abs(x) }'))
    run_cli("import", "model.onnx", "build", "export-params", "run", "--output", "new/out.npz")
    assert set(np.load("new/out.npz")) == {"file", "../a b"}


def test_a_build_without_derived_weights(folder):
    save(one_node_model("Conv", [(1, 128, 32, 32)], [random_array((128, 128, 3, 3))], pads=[1] * 4))

    def derived_bytes(*flags):
        run_cli("import", "model.onnx", "build", *flags, "export-params", "run", "--check")
        with load("dist") as model:
            return model.memory()["derived"]

    assert derived_bytes() >= 128 * 128 * 16 * 4
    assert derived_bytes("--no-derived-weights") == 0


def test_an_array_that_numpy_named_goes_to_the_only_input(folder):
    save(layers())
    np.savez("lone.npz", random_array((2, 32)))
    run_cli("import", "model.onnx", "build", "export-params", "run", "--input", "lone.npz", "--check")
    with load("dist", device=0) as model:
        assert model.run({"x": np.ones((2, 32))}, keep_on_gpu=None)["y"].shape == (2, 64)
