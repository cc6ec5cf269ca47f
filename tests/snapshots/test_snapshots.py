"""What the compiler writes for the models of models.py. `make snapshots` refreshes the files under expected/."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.snapshots.models import MODELS
from webgpu_compile.compiler import compile_model
from webgpu_compile.compiler.kernels import registry
from webgpu_compile.compiler.tools.tensors.sample_sizes import SizeFinder
from webgpu_compile.runtime import Error
from webgpu_compile.runtime.bundle import read_description
from webgpu_compile.runtime.commands import Opcode, split_commands

EXPECTED = Path(__file__).with_name("expected")


def snapshot(name, folder):
    """The text of each file."""
    model, keywords = MODELS[name]()
    try:
        bundle = compile_model(
            model, folder / "dist", **{"db": folder / "none.jsonl", "gpu_classes": "discrete", **keywords}
        )
    except Error as error:
        return {"errors.txt": f"{error}\n"}
    description = read_description(bundle)
    # Numbers in place of hashes, so that a changed shader shows as a diff.
    files = {
        f"{number:02}_{Path(shader.path).stem.rpartition('_')[0]}.wgsl": (bundle / shader.path).read_text("utf-8")
        for number, shader in enumerate(description.shaders)
    }
    files["kernels.txt"] = "".join(
        f"{number} {kernel.kind}: {variant.family} {variant.knobs} shaders {list(variant.shaders)}"
        f"{''.join(f' {each}' for each in (*variant.adapters[:1], *variant.traits))}\n"
        for number, kernel in enumerate(description.kernels)
        for variant in kernel.variants
    )
    files["errors.txt"] = "".join(f"{each.where} | {each.cause} | {each.remedy}\n" for each in description.faults)
    host = SizeFinder(bundle, description, description.function(None))
    files["commands.txt"] = _listing("prepare", host.prepare(0)) + _listing("start", host.first_list(host.find({})))
    return files


def _listing(heading, commands):
    lines = [" ".join([Opcode(code).name, *map(str, operands)]) for code, operands in split_commands(commands.commands)]
    return "\n  ".join([heading, f"sizes {list(commands.sizes)}", *lines]) + "\n"


@pytest.mark.parametrize("name", MODELS)
def test_the_output_is_the_snapshot(name, tmp_path, monkeypatch):
    if name == "plain":  # the kernels that the tuner compares with, which no rule chooses
        families = {each: registry.families()[each] for each in ("map", "plain")}
        monkeypatch.setattr(registry, "families", lambda: families)
    found, folder = snapshot(name, tmp_path), EXPECTED / name
    if os.environ.get("REFRESH_SNAPSHOTS"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for file, text in found.items():
            (folder / file).write_text(text, "utf-8", newline="\n")
    expected = {path.name: path.read_text("utf-8") for path in folder.iterdir()}
    assert found == expected, "if the change is meant, run `make snapshots` and commit the diff"


def test_the_snapshots_reach_every_family():
    listed = "".join(path.read_text("utf-8") for path in EXPECTED.glob("*/kernels.txt"))
    reached = set(re.findall(r"^\d+ \w+: (\w+)", listed, re.MULTILINE))
    assert reached == set(registry.families())
