"""The recipes in the docs, run as they are written."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.examples.building import warm_environment
from tests.support import run_cli
from tests.support.samples import LAYERS, layers, save
from webgpu_compile import compiler, runtime
from webgpu_compile.cli.main import COMMANDS, main
from webgpu_compile.compiler import onnx_backend

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def execute(*command):
    environment = warm_environment() | {"MAKEFLAGS": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_makefile(folder):
    save(layers(text=LAYERS.replace("batch", "2")), save_as_external_data=True, location="model.onnx.data")
    Path("Makefile").write_text(*blocks("docs/ci.md", "make"))

    def stages(*arguments):
        return sorted(re.findall(r"^webgpu-compile (\S+)", execute("make", "-j2", *arguments), re.MULTILINE))

    assert stages() == ["build", "export-params", "import"]
    assert stages() == []
    assert stages("tune", "TUNE_FLAGS=--max-trials 4") == ["tune"]
    assert stages() == ["build"]
    data = Path("model.onnx.data")
    data.write_bytes(bytes(4) + data.read_bytes()[4:])
    assert stages() == ["build", "export-params", "import"]
    assert stages() == []
    Path("dist/params_shard_0.bin").unlink()
    assert stages() == ["export-params"]
    shutil.rmtree("dist")
    assert stages() == ["build", "export-params"]
    run_cli("run", "--check")


def test_the_ci_recipes(folder):
    save(layers())
    for script in blocks("docs/ci.md", "sh"):
        execute("sh", "-ec", script)
    assert json.loads(Path("check.json").read_text())["check"]["passed"]
    assert Path("report.html").exists()
    assert Path("host/tuning.jsonl").read_text()


def test_the_reference_examples(folder):
    save(layers())
    for script in blocks("docs/cli.md", "sh"):
        for line in script.splitlines():
            command, _, file = line.partition(" > ")
            printed = run_cli(*command.split()[1:]).stdout
            if file:
                Path(file).write_text(printed)
    namespace = {}
    exec(*blocks("docs/cli.md", "python"), namespace)
    assert namespace["outputs"]["y"].shape == (4, 64)


def undocumented(names, pattern="*.md"):
    """Those that no code in these pages has as a whole word: `--atol` does not stand for `--at`."""
    pages = " ".join(page.read_text(encoding="utf-8") for page in ROOT.glob(f"docs/{pattern}"))
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", pages, re.DOTALL))
    return sorted(set(names) - set(re.findall(r"[\w-]+", code)))


@pytest.mark.parametrize("name", [None, *COMMANDS])
def test_every_option_is_documented(name):
    parameters = (main.get_command(None, name) if name else main).params
    assert undocumented(flag for each in parameters for flag in each.opts + each.secondary_opts if flag[0] == "-") == []


def test_every_public_name_is_documented():
    members = [name for kind in (runtime.Model, runtime.GpuTensor) for name in vars(kind) if name[0] != "_"]
    assert undocumented([*runtime.__all__, *compiler.__all__, *members], "python.md") == []
    assert undocumented(onnx_backend.__all__, "operators.md") == []
    modules = ("index", "benchmark", "calibrate", "generate", "image", "random")
    code = "".join((ROOT / f"runtime_js/{name}{suffix}").read_text() for name in modules for suffix in (".js", ".d.ts"))
    exports = re.findall(r"^export (?:(?:type )?\{(.*)\}|(?:async )?[\w*]+ (\w+))", code, re.MULTILINE)
    names = re.findall(r"\w+", " ".join(map(" ".join, exports)))
    assert {"load", "bindCanvas", "Levels"} <= set(names)
    assert undocumented(names, "javascript.md") == []


PAGES = [page for pattern in ("*.md", "docs/*.md", "examples/*/README.md") for page in sorted(ROOT.glob(pattern))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), path
