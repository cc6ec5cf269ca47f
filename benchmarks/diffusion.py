"""Time examples/stable-diffusion at full size (1.5's networks, seeded weights) beside ONNX Runtime's WebGPU provider.

\b
  python -m benchmarks.diffusion FOLDER

Both sides run the example's own loop on the same four models. Our pictures must match the peer's, and each network
must match onnxruntime on the CPU.
For a separate GPU host, run `--only import` here, copy FOLDER/work there, and run `--only measure`.
"""

from __future__ import annotations

import contextlib
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np

from webgpu_compile.compiler.devices.local import peer
from webgpu_compile.compiler.devices.timing import Arrays, time_once
from webgpu_compile.compiler.ir.recipes import Array
from webgpu_compile.compiler.stages.build import build
from webgpu_compile.compiler.stages.export_params import export_params
from webgpu_compile.compiler.stages.workspace import Workspace
from webgpu_compile.compiler.tools.checking.comparison import compare
from webgpu_compile.compiler.tools.checking.reference import Reference, open_reference
from webgpu_compile.compiler.tools.checking.tolerance import Tolerance
from webgpu_compile.runtime import load
from webgpu_compile.runtime.bundle import read_description

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "examples/stable-diffusion"))

MODELS = {"text": "onnx/text/model.onnx", "unet": "unet.onnx", "step": "onnx/step/model.onnx", "vae": "vae_dec.onnx"}
# Every fifth of the 1,000 timesteps: a table this small stays in the program, where a stand-in would make it NaN.
TIMESTEPS = 200
SETTINGS = {"length": 77, "padding": 49407, "first_timestep": TIMESTEPS - 1, "deviation": {"dpm": 1}, "guidance": 7.5}
PROMPTS = [[49406, 320, 4440, 49407], [49406, 49407]]


def export_networks(folder: Path) -> None:
    import export
    import torch
    import transformers

    subprocess.run([sys.executable, ROOT / "benchmarks/export_models.py", folder, "unet", "vae_dec"], check=True)
    torch.manual_seed(0)
    text = transformers.CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    alphas = (1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2).cumprod(0).reshape(TIMESTEPS, -1)[:, -1]
    with contextlib.chdir(folder), torch.no_grad():
        export.write_text(transformers.CLIPTextModel(text), 77)
        export.write_step(export.Step(alphas, "epsilon", 0.18215, torch.rand(3, 5)), torch.zeros(1, 4, 64, 64))


class Peer:
    """onnxruntime behind the `run` that the example calls. Its tensors pass between the networks through the host."""

    def __init__(self, references: Mapping[str, Reference], capture: bool) -> None:
        self.captured: list[str] = []
        self._references = references
        self._capture = capture
        self._networks: dict[str, Callable[[Arrays], Arrays]] = {}

    def run(self, inputs: Mapping[str, Any], function: str, keep_on_gpu: bool = False) -> Arrays:
        feed = self._references[function].feed({name: np.asarray(value) for name, value in inputs.items()})
        if function not in self._networks:
            self._networks[function] = self._open(function, feed)
        return self._networks[function](feed)

    def _open(self, function: str, example: Arrays) -> Callable[[Arrays], Arrays]:
        path = self._references[function].path
        session = peer.open_session(path, capture=False)
        names = [output.name for output in session.get_outputs()]

        def plain(feed: Arrays) -> Arrays:
            return dict(zip(names, session.run(names, feed), strict=True))

        if not self._capture:
            return plain
        bound = {name: array.copy() for name, array in example.items()}
        try:
            replay = peer.captured_step(path, bound, plain(example))
        except Exception:  # it has nodes on the CPU; onnxruntime's errors share no base class
            return plain
        self.captured.append(function)

        def replayed(feed: Arrays) -> Arrays:
            for name, array in feed.items():
                bound[name][...] = array
            return {name: array.copy() for name, array in replay().items()}

        return replayed


def timed(model: Any, noise: Array, steps: int, rounds: int, start: float) -> tuple[dict[str, Any], Array]:
    """The figures, and the picture. The first one warms up, and is timed from `start`, with the loading."""
    from generate import generate

    def draw() -> Array:
        picture: Array = generate(model, SETTINGS | {"steps": steps}, PROMPTS, noise, "dpm")
        return picture

    picture, first = draw(), time.perf_counter() - start
    return {"seconds": statistics.median(time_once(draw) for _ in range(rounds)) / 1e3, "first_seconds": first}, picture


def measure(workspace: Workspace, steps: int, rounds: int) -> bool:
    """Prints a row for each way to run, and returns whether all of our pictures are the peer's."""
    build(workspace)
    export_params(workspace, stand_ins=True)
    (unet,) = (each for each in read_description(workspace.output).functions if each.name == "unet")
    noise = np.random.default_rng(0).standard_normal([int(size) for size in unet.inputs[0].shape], "float32")
    peer_seconds, faults = [], []
    with contextlib.ExitStack() as stack:
        references = {name: stack.enter_context(open_reference(workspace, name)) for name in MODELS}
        for capture in (True, False):
            theirs = Peer(references, capture)
            row, expected = timed(theirs, noise, steps, rounds, time.perf_counter())
            peer_seconds.append(row["seconds"])
            print(json.dumps({"side": "onnxruntime", "captured": theirs.captured, **row}), flush=True)
    del theirs
    if not np.ptp(expected) > 0:
        raise click.ClickException("The peer's picture is blank or not a number, so a match would prove nothing.")
    for budget in (None, math.inf):
        start = time.perf_counter()
        with load(workspace.output, memory_budget=budget) as model:
            row, picture = timed(model, noise, steps, rounds, start)
            row |= {"ratio": min(peer_seconds) / row["seconds"], "memory": model.memory(), "gpu": model.adapter.name}
        found = compare(picture, expected, Tolerance(of_largest=True))
        faults.append(found.fault)
        row |= {"error": found.error / found.largest, "fault": found.fault}
        print(json.dumps({"side": "webgpu-compile", "memory_plan": model.memory_plan, **row}), flush=True)
    return not any(faults)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--only", type=click.Choice(["import", "measure"]))
@click.option("--steps", default=20, type=click.IntRange(1, TIMESTEPS))
@click.option("--rounds", default=3, type=click.IntRange(1), help="Pictures to time after the first.")
@click.option("--precision", default="f32", type=click.Choice(["f16", "f32"]), help="Of the weights.")
def main(folder: Path, only: str | None, steps: int, rounds: int, precision: str) -> None:
    workspace = Workspace.at(folder / "dist", folder / "work", folder / "tuning.jsonl")
    tool = [sys.executable, "-m", "webgpu_compile.cli", "-o", str(workspace.output), "--work-dir", str(workspace.work)]
    if only != "measure":
        export_networks(folder)
        imports = [
            word
            for name, file in MODELS.items()
            for word in (
                "import",
                folder / file,
                "--add",
                "--function",
                name,
                "--precision",
                "f32" if name == "step" else precision,
            )
        ]
        subprocess.run([*tool, *imports], check=True)
    if only == "import":
        return
    matches = measure(workspace, steps, rounds)
    for name in ("text", "unet", "vae"):
        subprocess.run([*tool, "run", "--function", name, "--check"], check=True)
    if not matches:
        raise click.ClickException("Our picture is not the peer's.")


if __name__ == "__main__":
    main()
