"""Export the suite's models with torch: float32, static shapes, opset 17, eager attention, seeded weights.

python benchmarks/export_models.py FOLDER [NAME]...
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import onnx
import torch
import transformers
from torch import Tensor, nn

if not __package__:  # run as a file, which puts only its own folder on the path
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.networks import Detector, NestedU, RealEsrgan

LARGEST_PROTOBUF = 2**31 - 2**24


@dataclass(frozen=True)
class Export:
    network: nn.Module
    inputs: dict[str, Tensor]
    output: str
    dynamic_axes: dict[str, dict[int, str]] | None = None


class FirstOutput(nn.Module):
    """Calls a network with named inputs and keeps its first output."""

    def __init__(self, network: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *inputs: Tensor) -> Any:
        result = self.network(**dict(zip(self.names, inputs, strict=True)))
        return result if isinstance(result, Tensor) else result[0]


def seeded(network: nn.Module, gain: float = 1.0) -> nn.Module:
    """Draw every weight so that signals neither vanish nor explode; a check of vanished outputs would prove nothing."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if parameter.ndim > 1:
                bound = gain * (3 / parameter[0].numel()) ** 0.5
                parameter.uniform_(-bound, bound, generator=generator)
            else:
                centre = 1.0 if name.endswith("weight") else 0.0
                parameter.uniform_(centre - 0.05, centre + 0.05, generator=generator)
    return network


def picture(side: int = 224) -> dict[str, Tensor]:
    return {"pixel_values": torch.randn(1, 3, side, side)}


def minilm(dynamic: bool = False) -> Export:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536,
        attn_implementation="eager",
    )  # fmt: skip
    inputs = {"input_ids": torch.ones(1, 128, dtype=torch.int64)}  # each further input costs the peer 0.75 ms
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in [*inputs, "last_hidden_state"]}
    network = seeded(transformers.BertModel(config, add_pooling_layer=False))
    return Export(network, inputs, "last_hidden_state", axes if dynamic else None)


def mobilenetv2() -> Export:
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return Export(seeded(transformers.MobileNetV2ForImageClassification(config), gain=1.25), picture(), "logits")


def resnet50() -> Export:
    config = transformers.ResNetConfig(num_labels=1000)
    return Export(seeded(transformers.ResNetForImageClassification(config)), picture(), "logits")


def resnet50_trained() -> Export:
    return Export(transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), picture(), "logits")


def vit() -> Export:
    config = transformers.ViTConfig(num_labels=1000, attn_implementation="eager")
    return Export(seeded(transformers.ViTForImageClassification(config)), picture(), "logits")


def whisper_enc() -> Export:
    config = transformers.WhisperConfig(attn_implementation="eager")  # the defaults are Whisper-tiny's
    network = seeded(transformers.WhisperModel(config).encoder)
    return Export(network, {"input_features": torch.randn(1, 80, 3000)}, "last_hidden_state")


def esrgan() -> Export:
    return Export(seeded(RealEsrgan()), {"image": torch.rand(1, 3, 128, 128)}, "upscaled")


def unet() -> Export:
    from diffusers import UNet2DConditionModel

    network = UNet2DConditionModel(sample_size=64, cross_attention_dim=768)  # the other defaults are SD 1.5's
    inputs = {
        "sample": torch.randn(1, 4, 64, 64),
        "timestep": torch.ones(1),
        "encoder_hidden_states": torch.randn(1, 77, 768),
    }
    return Export(seeded(network), inputs, "noise")


def vae_dec() -> Export:
    from diffusers import AutoencoderKL

    vae = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4, up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512), layers_per_block=2,
    )  # fmt: skip
    network = seeded(nn.Sequential(vae.post_quant_conv, vae.decoder))
    return Export(network, {"input": torch.randn(1, 4, 64, 64)}, "image")


def yolo() -> Export:
    return Export(seeded(Detector(), gain=1.4), {"image": torch.rand(1, 3, 640, 640)}, "detections")


def u2net() -> Export:
    return Export(seeded(NestedU(), gain=0.9), {"x": torch.rand(1, 3, 320, 320)}, "mask")


def segformer() -> Export:
    config = transformers.SegformerConfig(num_labels=150, attn_implementation="eager")  # the defaults are B0's
    return Export(seeded(transformers.SegformerForSemanticSegmentation(config)), picture(512), "logits")


def depth_anything() -> Export:
    network = transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig())  # the small one
    network.set_attn_implementation("eager")
    seeded(network).head.activation2 = nn.Identity()  # with seeded weights, the last ReLU may leave only zeros
    return Export(network, picture(518), "depth")


def wav2vec2() -> Export:
    network = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(attn_implementation="eager"))  # the base one
    return Export(seeded(network), {"input_values": torch.randn(1, 80_000)}, "logits")


def bert_batch() -> Export:
    network = transformers.BertModel(transformers.BertConfig(attn_implementation="eager"), add_pooling_layer=False)
    inputs = {name: torch.ones(8, 128, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    return Export(seeded(network), inputs, "last_hidden_state")


def convnext() -> Export:
    network = transformers.ConvNextForImageClassification(transformers.ConvNextConfig(num_labels=1000))  # the tiny one
    return Export(seeded(network), picture(), "logits")


def swin() -> Export:
    config = transformers.SwinConfig(num_labels=1000, attn_implementation="eager")  # the defaults are Swin-T's
    return Export(seeded(transformers.SwinForImageClassification(config)), picture(), "logits")


MODELS: dict[str, Callable[[], Export]] = {
    "minilm": minilm,
    "minilm_dynamic": lambda: minilm(dynamic=True),
    "mobilenetv2": mobilenetv2,
    "resnet50": resnet50,
    "vit": vit,
    "whisper_enc": whisper_enc,
    "esrgan": esrgan,
    "unet": unet,
    "vae_dec": vae_dec,
    "yolo": yolo,
    "u2net": u2net,
    "segformer": segformer,
    "depth_anything": depth_anything,
    "wav2vec2": wav2vec2,
    "bert_batch": bert_batch,
    "convnext": convnext,
    "swin": swin,
}
ON_REQUEST: dict[str, Callable[[], Export]] = {"resnet50_trained": resnet50_trained}


def write(export: Export, path: Path) -> None:
    names = list(export.inputs)
    size = sum(parameter.nbytes for parameter in export.network.parameters())
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, torch.no_grad():
        draft = Path(scratch, path.name)
        torch.onnx.export(
            FirstOutput(export.network, names).eval(), tuple(export.inputs.values()), str(draft), input_names=names,
            output_names=[export.output], dynamic_axes=export.dynamic_axes, opset_version=17, dynamo=False,
        )  # fmt: skip
        if size < LARGEST_PROTOBUF:
            draft.replace(path)
        else:  # torch wrote a file a tensor
            path.with_suffix(".data").unlink(missing_ok=True)
            onnx.save(onnx.load(draft), path, save_as_external_data=True, location=f"{path.stem}.data")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice([*MODELS, *ON_REQUEST]))
def main(folder: Path, names: tuple[str, ...]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or MODELS:
        path = folder / f"{name}.onnx"
        if not path.exists():
            write((MODELS | ON_REQUEST)[name](), path)
        click.echo(path)


if __name__ == "__main__":
    main()
