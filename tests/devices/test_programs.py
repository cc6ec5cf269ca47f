"""Finding and starting browsers, and the peer that runs in them."""

from pathlib import Path

import pytest

from tests.support import run_cli
from tests.support.samples import layers, save
from webgpu_compile.compiler.devices.browser.chromium import CHROMIUM
from webgpu_compile.compiler.devices.browser.firefox import FIREFOX
from webgpu_compile.compiler.devices.browser.peer import WebPeer
from webgpu_compile.runtime import InputError

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def bundle(folder):
    run_cli("import", save(layers()), "build", "export-params")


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
