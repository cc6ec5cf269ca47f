import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support import model_from_text, random_array, run_cli, run_process
from tests.support.samples import layers, save
from tests.support.web.hosts import node_environment
from webgpu_compile.compiler.selection.tasks import find_tasks
from webgpu_compile.compiler.stages.imported import load_program
from webgpu_compile.compiler.stages.workspace import Workspace


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    home = tmp_path_factory.mktemp("built")
    run_cli("-o", home / "dist", "import", save(layers(), home / "model.onnx"), "build", "export-params")
    return home


@pytest.fixture
def bundle(built, monkeypatch):
    monkeypatch.chdir(built)


def test_bench_reports_times_and_memory(bundle):
    (report,) = run_cli("--json", "bench", "--time", "0.05", "--at", "batch=3").reports
    assert report["command"] == "bench"
    assert 0 < report["p10_ms"] <= report["median_ms"] <= report["p90_ms"]
    assert report["memory"]["weight"] == 4 * (32 * 24 + 24 * 64 + 64)


def test_a_profile_names_nodes_and_rates_and_writes_a_trace(bundle, tmp_path):
    trace = tmp_path / "new folder" / "trace.json"
    (report,) = run_cli("--json", "bench", "--time", "0", "--at", "batch=5", "--profile", "--trace", trace).reports
    (first,) = (row for row in report["kernels"] if "'first'" in row["sources"][0])
    assert sum(row["share"] for row in report["kernels"]) == pytest.approx(1)
    assert first["gflop_per_s"] * first["ms"] * 1e6 == pytest.approx(2 * 5 * 32 * 24)
    assert first["gb_per_s"] * first["ms"] * 1e6 == pytest.approx(4 * (5 * 32 + 32 * 24 + 5 * 24))
    slices = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert len(slices) == sum(row["dispatches"] for row in report["kernels"])
    assert sum(each["dur"] for each in slices) / 1e3 == pytest.approx(sum(row["ms"] for row in report["kernels"]), 1e-2)


def test_a_bundle_without_its_work_folder_is_still_profiled(built, folder):
    shutil.copytree(built / "dist", "dist")
    assert "node 'first'" in run_cli("bench", "--time", "0", "--profile").stdout
    assert Path("dist.work/trace.json").is_file()


@pytest.mark.parametrize(
    "text, weights, operations, words",
    [
        ("(float[1,4,6,6] x) => (y) { y = Conv(x, w) }", (8, 4, 3, 3), 2 * 8 * 16 * 36, 144 + 288 + 128),
        ("(int64[3] x) => (y) { y = Gather(w, x) }", (1000, 8), 24, 3 + 24 + 24),  # only the rows that it takes
    ],
)
def test_the_work_of_a_kernel_is_counted(folder, text, weights, operations, words):
    run_cli("import", save(model_from_text(text, w=random_array(weights))))
    workspace = Workspace.at("dist")
    task = max(find_tasks(load_program(workspace), workspace.target).values(), key=lambda task: task.operations)
    assert task.operations == operations
    assert task.bytes_moved == pytest.approx(4 * words, abs=4 * 24)


def test_the_peer_is_timed_on_webgpu_in_both_of_its_modes(bundle):
    environment = os.environ | node_environment() | {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
    (report,) = run_process("--json", "bench", "--time", "0", "--against", "onnxruntime", env=environment).reports
    peer = report["onnxruntime"]
    assert peer["median_ms"] == min(peer["plain"]["median_ms"], peer["captured"]["median_ms"])
    assert report["speedup"] == pytest.approx(peer["median_ms"] / report["median_ms"])
    assert peer["difference"] < 1e-3


def test_a_peer_that_is_not_on_webgpu_is_not_reported(bundle, monkeypatch):
    import onnxruntime

    from webgpu_compile.compiler.devices.local import peer

    monkeypatch.setattr(peer, "webgpu_device", lambda: onnxruntime.get_ep_devices()[0])  # the CPU
    result = run_cli("bench", "--time", "0", "--against", "onnxruntime", status=1)
    assert "it fell back to the CPU" in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    "arguments", [["--trace", "t.json"], ["--reference", "m.onnx"], ["--onnxruntime-web", "."], ["--browser-flag=-x"]]
)
def test_options_that_would_do_nothing_are_refused(bundle, arguments):
    run_cli("bench", *arguments, status=2)
