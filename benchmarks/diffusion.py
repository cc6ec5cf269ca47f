"""Time examples/stable-diffusion at full size (1.5's networks, seeded weights), and check each network on that GPU.

\b
  python -m benchmarks.diffusion FOLDER

For a separate GPU host, run `--only import` here, copy FOLDER/work there, and run `--only measure`.
"""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import click
import numpy as np

from webgpu_compile.compiler.bench.timing import time_once
from webgpu_compile.runtime import load

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "examples/stable-diffusion"))

MODELS = {"text": "onnx/text/model.onnx", "unet": "unet.onnx", "step": "onnx/step/model.onnx", "vae": "vae_dec.onnx"}
SETTINGS = {
    "length": 77,
    "padding": 49407,
    "first_timestep": 999,
    "deviation": {"dpm": 1},
    "steps": 20,
    "guidance": 7.5,
}


def export_networks(folder: Path) -> None:
    import export
    import torch
    import transformers

    subprocess.run([sys.executable, ROOT / "benchmarks/export_models.py", folder, "unet", "vae_dec"], check=True)
    torch.manual_seed(0)
    text = transformers.CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    alphas = (1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2).cumprod(0)
    with contextlib.chdir(folder), torch.no_grad():
        export.write_text(transformers.CLIPTextModel(text), 77)
        export.write_step(export.Step(alphas, "epsilon", 0.18215, torch.rand(3, 5)), torch.zeros(1, 4, 64, 64))


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--only", type=click.Choice(["import", "measure"]))
def main(folder: Path, only: str | None) -> None:
    tool = [sys.executable, "-m", "webgpu_compile.cli", "-o", str(folder / "dist"), "--work-dir", str(folder / "work")]
    if only != "measure":
        export_networks(folder)
        imports = [
            word for name, file in MODELS.items() for word in ("import", folder / file, "--add", "--function", name)
        ]
        subprocess.run([*tool, *imports], check=True)
    if only == "import":
        return
    from generate import generate

    subprocess.run([*tool, "build", "export-params", "--stand-in-weights"], check=True)
    noise = np.random.default_rng(0).standard_normal((1, 4, 64, 64), "float32")
    prompts = [[49406, 320, 4440, 49407], [49406, 49407]]
    with load(folder / "dist") as model:
        times = [time_once(lambda: generate(model, SETTINGS, prompts, noise, "dpm")) / 1e3 for _ in range(3)]
        print(json.dumps({"adapter": model.adapter.name, "seconds": times, "memory": model.memory()}), flush=True)
    for name in ("text", "unet", "vae"):
        subprocess.run([*tool, "run", "--function", name, "--check"], check=True)


if __name__ == "__main__":
    main()
