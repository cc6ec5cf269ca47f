"""`bench` in real browsers."""

from pathlib import Path

import pytest

from tests.support import run_cli
from tests.support.samples import layers, save
from webgpu_compile.compiler.devices.browser.chromium import CHROMIUM
from webgpu_compile.compiler.devices.browser.firefox import FIREFOX
from webgpu_compile.compiler.tools.bench.page import WebPeer
from webgpu_compile.runtime import InputError

PROJECT = Path(__file__).parents[3]


@pytest.fixture
def bundle(folder):
    run_cli("import", save(layers()), "build", "export-params")


def test_chromium_profiles_and_times_the_peer_in_the_same_page(bundle):
    options = ["--time", "0", "--at", "batch=5", "--profile"]
    (local,) = run_cli("--json", "bench", *options).reports
    peer = ["--against", "onnxruntime", "--onnxruntime-web", PROJECT]
    (report,) = run_cli("--json", "bench", *options, "--device", "chromium", *peer).reports
    assert report.keys() >= local.keys()
    assert report["memory"]["weight"] == local["memory"]["weight"]
    assert {row["label"] for row in report["kernels"]} == {row["label"] for row in local["kernels"]}
    assert all(row["ms"] > 0 for row in report["kernels"])
    assert report["split"].keys() >= {"upload_ms", "encoding_ms", "gpu_ms", "waiting_ms", "read_back_ms"}
    assert report["split"]["gpu_ms"] > 0
    peer = report["onnxruntime"]
    assert peer["median_ms"] == min(peer["plain"]["median_ms"], peer["captured"]["median_ms"])
    assert peer["hurried"]["median_ms"] > 0
    assert peer["difference"] < 1e-3
    assert report["software"] == local["software"]


def test_firefox_runs_a_bundle_and_names_a_software_adapter(bundle):
    (local,) = run_cli("--json", "bench", "--time", "0").reports
    result = run_cli("--json", "run", "--check", "--device", "firefox")
    assert result.reports[0]["check"]["passed"]
    assert ("a software adapter" in result.stderr) == local["software"]


def test_flags_reach_the_browser(bundle, monkeypatch, tmp_path):
    script = tmp_path / "browser"
    script.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > {tmp_path}/flags\n')
    script.chmod(0o755)
    monkeypatch.setenv(FIREFOX.variable, str(script))
    run_cli("bench", "--device", "firefox", "--browser-flag=--one", "--browser-flag", "--two=a b; c", status=1)
    assert (tmp_path / "flags").read_text().splitlines()[-3:-1] == ["--one", "--two=a b; c"]


@pytest.mark.parametrize(
    ("program", "variable", "path"),
    [
        (CHROMIUM, "HOME", "Applications/Google Chrome.app/Contents/MacOS/Google Chrome"),
        (CHROMIUM, "PROGRAMFILES(X86)", "Microsoft/Edge/Application/msedge.exe"),
        (FIREFOX, "HOME", "Applications/Firefox.app/Contents/MacOS/firefox"),
        (FIREFOX, "PROGRAMFILES", "Mozilla Firefox/firefox.exe"),
    ],
)
def test_a_browser_is_found_where_its_installer_puts_it(tmp_path, monkeypatch, program, variable, path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv(program.variable, raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).touch(0o755)
    assert program.find() == str(tmp_path / path)


def test_the_peer_is_found_from_any_folder_that_users_name(tmp_path):
    package = PROJECT / "node_modules" / "onnxruntime-web"
    assert {WebPeer.find(each).folder for each in (PROJECT, package.parent, package, package / "dist")} == {
        package / "dist"
    }
    with pytest.raises(InputError, match="npm install onnxruntime-web"):
        WebPeer.find(tmp_path)
