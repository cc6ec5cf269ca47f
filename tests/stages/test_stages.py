"""Stages are reproducible, skipped when nothing changed, and never used when stale."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import model_from_text, random_array, run_cli, run_process
from tests.support.commands import COMMAND
from tests.support.samples import layers, layers_answer, read_folder, save
from webgpu_compile.compiler import compile_model
from webgpu_compile.compiler.stages.workspace import Workspace
from webgpu_compile.runtime import load
from webgpu_compile.runtime.errors import InputError

CHAIN = "import model.onnx build export-params"
X = random_array((3, 32))


def stages_run(line=CHAIN):
    return [report["command"] for report in run_cli("--json", *line.split()).reports if not report["skipped"]]


def overwrite(path, position=-1):
    """Change one byte, but neither the size nor the modification time."""
    status, data = Path(path).stat(), bytearray(Path(path).read_bytes())
    data[position] ^= 1
    Path(path).write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def built(folder):
    save(layers(), save_as_external_data=True, location="model.data")
    assert stages_run() == ["import", "build", "export-params"]


EVERYTHING = ["import", "build", "export-params"]


@pytest.mark.parametrize(
    "change, line, expected",
    [
        (lambda: None, CHAIN, []),
        (lambda: Path("model.onnx").touch(), CHAIN, []),
        (lambda: save(layers(seed=1)), CHAIN, EVERYTHING),
        (lambda: overwrite("model.data", 0), CHAIN, EVERYTHING),
        (lambda: shutil.rmtree("dist.work"), CHAIN, EVERYTHING),
        (lambda: shutil.rmtree("dist"), CHAIN, ["build", "export-params"]),
        (lambda: overwrite("dist/model.wasm"), CHAIN, ["build"]),
        (lambda: overwrite("dist/params_shard_0.bin"), CHAIN, ["export-params"]),
        (lambda: overwrite(next(Path("dist.work").rglob("program.json"))), CHAIN, ["import"]),
        (lambda: overwrite(next(Path("dist.work").rglob("sources.json"))), CHAIN, ["import"]),
        (lambda: next(Path("dist.work").rglob("skeleton.onnx")).unlink(), CHAIN, ["import"]),
        (lambda: Path("dist.work/build.json").write_text("{"), CHAIN, ["build"]),
        (lambda: Path("tuning.jsonl").write_text("\n"), CHAIN, ["build"]),
        (lambda: None, f"--target desktop {CHAIN}", ["import", "build"]),
        (lambda: None, f"{CHAIN} --shard-mb 1", ["export-params"]),
        (lambda: None, "import model.onnx --dim batch=1 build", ["import", "build"]),
    ],
)
def test_runs_only_what_changed(built, change, line, expected):
    change()
    assert stages_run(line) == expected


def test_a_skipped_stage_touches_its_stamp_and_loads_no_large_library(built):
    stamps = list(Path("dist.work").glob("*.done"))
    for stamp in stamps:
        os.utime(stamp, (0, 0))
    log = run_process(*CHAIN.split(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert not {line.rpartition("|")[2].strip() for line in log.splitlines()} & {
        "numpy",
        "onnx",
        "tvm",
        "wasmtime",
        "wgpu",
    }
    assert [stamp.stat().st_mtime > 0 for stamp in stamps] == [True] * 3


@pytest.mark.parametrize(
    "before, command, remedy",
    [
        ("", "build", "run `import` again"),
        ("", "export-params", "run `import` again"),
        ("", "tune", "run `import` again"),
        ("", "run", "run `import`"),
        ("import model.onnx", "run", "build export-params"),
        ("import model.onnx", "bench", "build export-params"),
        ("import model.onnx", "inspect", "build export-params"),
        ("import model.onnx build", "run", "export-params"),
        ("import model.onnx export-params", "run", "build"),
    ],
)
def test_refuses_a_stale_stage(built, before, command, remedy):
    save(layers(seed=1))
    assert remedy in run_cli(*before.split(), command, status=1).stderr


@pytest.mark.parametrize(
    "line, remedy",
    [("build", "import"), ("tune", "import"), ("run", "build"), ("import model.onnx build run", "export-params")],
)
def test_names_a_missing_step(folder, line, remedy):
    save(layers())
    assert remedy in run_cli(*line.split(), status=1).stderr.partition("help:")[2]


def test_a_bundle_runs_alone(built):
    shutil.move("dist", "elsewhere")
    shutil.rmtree("dist.work")
    run_cli("-o", "elsewhere", "run")
    assert "--reference" in run_cli("-o", "elsewhere", "run", "--check", status=1).stderr
    run_cli("-o", "elsewhere", "run", "--check", "--reference", "model.onnx")


def test_later_stages_need_neither_tvm_nor_the_weights(folder):
    run_cli("import", save(layers()))
    Path("model.onnx").unlink()
    shutil.move("dist.work", "moved.work")
    assert "is gone" in run_cli("-o", "moved", "export-params", status=1).stderr
    line = "-o moved tune --max-trials 2 build export-params --stand-in-weights run --check inspect"
    log = run_process(*line.split(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "wgpu" in loaded
    assert "tvm" not in loaded


def test_bundles_are_the_same_in_any_folder_under_any_hash_seed(folder):
    bundles = []
    for seed, name in enumerate(["one", "два 二"], 1):
        Path(name).mkdir()
        save(layers(), folder / name / f"{name}.onnx")
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        run_process("import", f"{name}.onnx", "build", "export-params", cwd=name, env=environment)
        bundles.append(read_folder(Path(name, "dist")))
    assert bundles[0] == bundles[1] == read_folder(compile_model(layers(), "in memory"))
    assert not any(folder.name.encode() in content for content in bundles[0].values())


def test_clears_old_files_and_keeps_the_users(built):
    own = dict.fromkeys(("index.html", "shaders/mine.wgsl", "runtime/mine.js", "params_shard_9.bin"), b"mine")
    for name, content in own.items():
        Path("dist", name).write_bytes(content)
    small = model_from_text("(float[2] x) => (y) { y = Neg(x) }")
    assert read_folder(compile_model(small, "dist")) == read_folder(compile_model(small, "fresh")) | own


@pytest.mark.parametrize("output, work", [("dist", "another.work"), ("another", "dist.work")])
def test_commands_on_one_folder_wait_for_each_other(built, output, work):
    shutil.rmtree("dist")
    with Workspace.at(output, work).locked():
        command = [*COMMAND, "build", "--gpu-class", "phone"]
        child = subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
        assert "waiting for another command" in child.stderr.readline()
        assert not Path("dist").exists()
    child.communicate()
    assert child.returncode == 0
    assert Path("dist/model.wasm").exists()


def test_functions_share_a_bundle(folder):
    for name, seed in {"a": 0, "b": 1}.items():
        save(layers(seed), f"{name}.onnx")
    (alone, weights) = run_cli("--json", "-o", "alone", "import", "a.onnx", "build", "export-params").reports[1:]
    imports = "import a.onnx --function a import b.onnx --add --function b import a.onnx --add --function twin"
    line = f"{imports} build export-params"
    (together, all_weights) = run_cli("--json", *line.split()).reports[3:]
    assert together["kernels"] == alone["kernels"]
    assert all_weights["tensors"] == 2 * weights["tensors"]
    model = load("dist")
    for function, seed in {"a": 0, "b": 1, "twin": 0}.items():
        np.testing.assert_allclose(model.run({"x": X}, function=function)["y"], layers_answer(X, seed), atol=1e-4)
    assert stages_run(line) == []
    run_cli("run", "--function", "b", "--check")
    assert "'twin'" in run_cli("run", status=1).stderr

    stages_run("import b.onnx --add --function a build export-params")
    np.testing.assert_allclose(load("dist").run({"x": X}, function="a")["y"], layers_answer(X, 1), atol=1e-4)
    stages_run("import a.onnx build export-params")
    assert read_folder(Path("dist")) == read_folder(Path("alone"))


def test_import_options_reach_the_bundle_and_the_check(folder):
    save(model_from_text("(float[n,m] x, float[1] k) => (y) { scaled = Mul(x, k)  y = Relu(scaled) }"))
    Path("k.json").write_text("[-2]")
    line = "import model.onnx --shape x=2,3 --const k=k.json --keep-output scaled --dump-ir phases build export-params"
    reports = run_cli("--json", *line.split(), "run", "--check").reports
    assert reports[0]["inputs"] == [{"name": "x", "dtype": "float32", "shape": [2, 3]}]
    assert load("dist").run({"x": np.ones((2, 3))})["scaled"].tolist() == [[-2] * 3] * 2
    phases = sorted(Path("phases").iterdir())
    assert len(phases) >= 3
    assert all(path.read_text(encoding="utf-8").strip() for path in phases)


@pytest.mark.parametrize(
    "keywords",
    [{"precision": "f8"}, {"encoding": "zip"}, {"shard_mb": 0}, {"dims": {"batch": -1}}, {"dims": {"batch": (4, 2)}}],
)
def test_compile_model_refuses_bad_keywords(folder, keywords):
    with pytest.raises(InputError):
        compile_model(layers(), **keywords)


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_a_copied_project_notices_that_its_own_model_has_changed(folder, monkeypatch, transfer):
    Path("first").mkdir()
    monkeypatch.chdir("first")
    save(layers())
    stages_run()
    monkeypatch.chdir("..")
    transfer("first", "second")
    monkeypatch.chdir("second")
    run_cli("run")
    save(layers(seed=1))
    for command in ("build", "export-params", "run"):
        assert "has changed since" in run_cli(command, status=1).stderr


def test_two_bundles_that_share_a_work_folder_are_not_mistaken(folder):
    for seed, output in enumerate(["old", "new"]):
        save(layers(seed))
        stages_run(f"-o {output} --work-dir work {CHAIN}")
    assert "not the bundle that was last built" in run_cli("-o", "old", "--work-dir", "work", "run", status=1).stderr


def test_a_file_of_the_users_in_the_work_folder_is_kept(folder):
    save(layers())
    Path("build.json").write_text("mine")
    assert "did not write" in run_cli("--work-dir", ".", *CHAIN.split(), status=1).stderr
    assert Path("build.json").read_text() == "mine"


def test_stand_in_weights_are_known_from_the_bundle_alone(folder):
    save(layers())
    stages_run(f"{CHAIN} --stand-in-weights")
    shutil.rmtree("dist.work")
    assert "stand-in weights" in run_cli("run", "--check", "--reference", "model.onnx").stderr
    assert "stand-ins" in run_cli("inspect").stdout
