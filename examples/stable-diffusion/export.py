"""Writes a diffusers pipeline (Stable Diffusion 1.x, 2.x or turbo) as ONNX files in onnx/, and settings in dist/."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import torch
from diffusers import EulerDiscreteScheduler, StableDiffusionPipeline
from scheduler import Step
from torch import Tensor, nn


class Wrapper(nn.Module):
    def __init__(self, network: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(*inputs)


def write(name: str, network: nn.Module, inputs: dict[str, Tensor], outputs: list[str]) -> None:
    path = Path("onnx", name, "model.onnx")  # past 2 GB, torch leaves the weights beside it
    path.parent.mkdir(parents=True, exist_ok=True)
    names = {"input_names": list(inputs), "output_names": outputs}
    torch.onnx.export(network.eval(), tuple(inputs.values()), str(path), **names, opset_version=17, dynamo=False)


def fitted_colours(vae: Any) -> Tensor:
    """The affine map from a latent to its patch's mean colour that fits the decoder best, for previews."""
    coarse = torch.randn(1, vae.config.latent_channels, 6, 6, generator=torch.Generator().manual_seed(0))
    latents = nn.functional.interpolate(coarse / vae.config.scaling_factor, scale_factor=4)
    colours = nn.functional.adaptive_avg_pool2d(vae.decode(latents).sample, 24)
    known = torch.cat([latents[0].flatten(1), torch.ones(1, 24 * 24)])
    return torch.linalg.lstsq(known.T, colours[0].flatten(1).T).solution.T


def write_text(encoder: nn.Module, length: int) -> None:
    ids = torch.zeros(1, length, dtype=torch.int64)
    write("text", Wrapper(encoder, lambda ids: encoder(ids)[0]), {"input_ids": ids}, ["context"])


def write_step(step: Step, latents: Tensor) -> None:
    inputs = {name: latents.clone() for name in ("latents", "wanted", "unwanted", "earlier")}
    inputs |= {name: torch.tensor(1.0) for name in ("guidance", "index", "steps", "second_order")}
    write("step", step, inputs, ["following", "timestep", "denoised", "decodable", "preview"])


@click.command(help=__doc__)
@click.argument("model")
@click.option("--size", default=0, help="The picture's side in pixels, if not the model's own.")
@click.option("--variant", help="Such as fp16, for weights in files named *.fp16.safetensors.")
@torch.no_grad()
def main(model: str, size: int, variant: str | None) -> None:
    options = {"safety_checker": None, "torch_dtype": torch.float32, "variant": variant}
    try:
        pipeline = StableDiffusionPipeline.from_pretrained(model, **options)
    except OSError as error:
        raise click.ClickException(
            f"{error}\nIf its weights are named *.fp16.safetensors, use VARIANT=fp16."
        ) from error
    unet, vae, tokenizer = pipeline.unet, pipeline.vae, pipeline.tokenizer
    schedule = EulerDiscreteScheduler.from_config(pipeline.scheduler.config)
    side = size // pipeline.vae_scale_factor or unet.config.sample_size
    latents, length = torch.zeros(1, unet.config.in_channels, side, side), tokenizer.model_max_length
    step = Step(
        schedule.alphas_cumprod, schedule.config.prediction_type, vae.config.scaling_factor, fitted_colours(vae)
    )
    context = torch.zeros(1, length, unet.config.cross_attention_dim)
    noisy = {"sample": latents, "timestep": torch.ones(1), "encoder_hidden_states": context}
    write_text(pipeline.text_encoder, length)
    write("unet", Wrapper(unet, lambda *inputs: unet(*inputs).sample), noisy, ["noise"])
    write_step(step, latents)
    write("vae", Wrapper(vae, lambda latents: vae.decode(latents).sample), {"input": latents}, ["image"])
    is_turbo = "turbo" in model.lower()
    settings = {
        "latents": list(latents.shape),
        "length": length,
        "padding": tokenizer.pad_token_id,
        "first_timestep": len(schedule.alphas_cumprod) - 1,
        # diffusers starts Euler from slightly less noise than DPM-Solver++.
        "deviation": {"euler": float((1 - schedule.alphas_cumprod[-1]).sqrt()), "dpm": 1.0},
        "steps": 2 if is_turbo else 20,
        "guidance": 1.0 if is_turbo else 7.5,
    }
    Path("dist").mkdir(exist_ok=True)
    Path("dist/pipeline.json").write_text(json.dumps(settings), encoding="utf-8")
    tokenizer.backend_tokenizer.save("dist/tokenizer.json")


if __name__ == "__main__":
    main()
