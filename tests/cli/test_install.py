"""The tool works when installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.samples import layers, read_folder, save
from webgpu_compile.compiler import compile_model

ROOT = Path(__file__).parents[2]
PACKAGES = {"cli": "cli", "compiler": "compiler", "runtime_py": "runtime", "runtime_js": "runtime_js"}


def call(*command, **keywords):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **keywords)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_chain(folder, origin):
    source = folder / "source"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "node_modules"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    expected = {f"{package}/{file}" for name, package in PACKAGES.items() for file in read_folder(source / name)}

    pip, offline = [sys.executable, "-m", "pip"], ["--no-deps", "--no-build-isolation", "--no-index"]
    if origin == "wheel":
        call(*pip, "wheel", *offline, source)
        (requirement,) = folder.glob("*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
            call("git", *command.split(), cwd=source)
        requirement = f"git+{source.as_uri()}"

    # The new environment borrows this one's libraries through a .pth file, which leaves the editable install out.
    venv.create("env", symlinks=os.name == "posix")
    paths = {name: Path(sysconfig.get_path(name, "venv", {"base": folder / "env"})) for name in ("scripts", "purelib")}
    (paths["purelib"] / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    call(
        paths["scripts"] / "python", "-m", "pip", "install", *offline, "--ignore-installed", "--no-compile", requirement
    )
    shutil.rmtree(source, ignore_errors=True)
    assert set(read_folder(paths["purelib"] / "webgpu_compile")) == expected

    line = "import model.onnx build export-params run --check inspect --html report.html"
    save(layers())
    call(paths["scripts"] / "webgpu-compile", *line.split())
    assert read_folder(folder / "dist") == read_folder(compile_model("model.onnx", "from-checkout"))
