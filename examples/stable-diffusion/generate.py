"""Draw PROMPT with the pipeline in dist/."""

import json
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tokenizers import Tokenizer

from webgpu_compile.runtime import Model, load

DIST = Path(__file__).with_name("dist")


def generate(
    model: Model, settings: dict[str, Any], prompts: list[list[int]], noise: NDArray[Any], scheduler: str
) -> NDArray[Any]:
    """From the tokens of the prompt and the negative prompt to a picture in -1..1. Only that leaves the GPU."""

    def run(function: str, **inputs: Any) -> Any:
        return model.run(inputs, function=function, keep_on_gpu=True)

    def padded(ids: list[int]) -> list[int]:
        kept = [*ids[:-1][: settings["length"] - 1], ids[-1]]
        return kept + [settings["padding"]] * (settings["length"] - len(kept))

    steps, guidance = settings["steps"], settings["guidance"]
    contexts = [run("text", input_ids=[padded(ids)])["context"] for ids in prompts[: 1 + (guidance != 1)]]
    start = noise * settings["deviation"][scheduler]
    state = {"following": start, "denoised": start, "timestep": [settings["first_timestep"]]}
    for index in range(steps):
        latents = state["following"]
        noises = [run("unet", sample=latents, timestep=state["timestep"], encoder_hidden_states=c) for c in contexts]
        tensors = {"wanted": noises[0]["noise"], "unwanted": noises[-1]["noise"], "earlier": state["denoised"]}
        numbers = {"guidance": guidance, "index": index, "steps": steps, "second_order": float(scheduler == "dpm")}
        state = run("step", latents=latents, **tensors, **numbers)
    return np.asarray(model.run({"input": state["decodable"]}, function="vae")["image"])


@click.command(help=__doc__)
@click.argument("prompt")
@click.option("--negative", default="", help="What the picture should not show.")
@click.option("--seed", default=0)
@click.option("--steps", type=click.IntRange(1, 500))
@click.option("--guidance", type=float, help="1 turns it off, and halves the time.")
@click.option("--scheduler", type=click.Choice(["dpm", "euler"]), default="dpm")
@click.option("--output", default="picture.png")
def main(prompt: str, negative: str, seed: int, scheduler: str, output: str, **chosen: float | None) -> None:
    settings = json.loads((DIST / "pipeline.json").read_text(encoding="utf-8"))
    settings |= {name: value for name, value in chosen.items() if value is not None}
    tokenizer = Tokenizer.from_file(str(DIST / "tokenizer.json"))
    noise = np.random.default_rng(seed).standard_normal(settings["latents"], "float32")
    with load(DIST / "model") as model:
        start = time.perf_counter()
        image = generate(model, settings, [tokenizer.encode(each).ids for each in (prompt, negative)], noise, scheduler)
        click.echo(f"{settings['steps']} steps in {time.perf_counter() - start:.2f} s", err=True)
    Image.fromarray(np.rint((image[0].transpose(1, 2, 0) + 1) * 127.5).clip(0, 255).astype("uint8")).save(output)


if __name__ == "__main__":
    main()
