"""Real architectures, exported by either of torch's exporters. Only tests marked `models` import this."""

import torch
import transformers
from torch.export import Dim


class Call(torch.nn.Module):
    """A model as a function of positional tensors."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model.eval(), function

    def forward(self, *tensors):
        return self.function(self.model, *tensors)


def export(module, inputs, outputs, axes, path, dynamo):
    """`inputs` are example tensors by name, and `axes` the names of their dynamic axes."""
    if dynamo:
        shapes = [dict.fromkeys(axes[each], Dim.DYNAMIC) for each in inputs]
        dynamic = {"dynamic_shapes": (tuple(shapes),), "verbose": False}
    else:
        dynamic = {"dynamic_axes": axes, "opset_version": 17}
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamo=dynamo,
            **dynamic,
        )


def _classifier(model, axes, path, dynamo):
    inputs = {"pixel_values": torch.randn(2, 3, 224, 224)}
    export(Call(model, lambda m, x: m(x).logits), inputs, ["logits"], {"pixel_values": axes}, path, dynamo)


def vit(path, dynamo):
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    _classifier(model, {0: "batch"}, path, dynamo)


def mobilenetv2(path, dynamo):
    """Seeded weights, with batch norms fitted to random pictures so that the signal reaches the output."""
    torch.manual_seed(0)
    model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=1000))
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    _classifier(model, {0: "batch"}, path, dynamo)


def bert(path, dynamo):
    model = transformers.BertModel.from_pretrained("google-bert/bert-base-uncased")
    mask = torch.tensor([[1] * 7, [1] * 4 + [0] * 3])
    inputs = {"input_ids": torch.randint(1000, (2, 7)), "attention_mask": mask}
    axes = {name: {0: "batch", 1: "sequence"} for name in inputs}
    module = Call(model, lambda m, ids, mask: m(ids, attention_mask=mask).last_hidden_state)
    export(module, inputs, ["last_hidden_state"], axes, path, dynamo)


GPT2_CACHE = [f"{layer}.{part}" for layer in range(6) for part in ("key", "value")]


def distilgpt2(path, dynamo):
    def step(model, ids, mask, *past):
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        result = model(ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        return result.logits, *(part for layer in result.past_key_values.layers for part in (layer.keys, layer.values))

    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    inputs = {"input_ids": torch.randint(1000, (2, 3)), "attention_mask": torch.ones(2, 8, dtype=torch.int64)}
    inputs |= {f"past.{name}": torch.randn(2, 12, 5, 64) for name in GPT2_CACHE}
    axes = {"input_ids": {0: "batch", 1: "sequence"}, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {f"past.{name}": {0: "batch", 2: "past"} for name in GPT2_CACHE}
    export(Call(model, step), inputs, ["logits", *(f"present.{name}" for name in GPT2_CACHE)], axes, path, dynamo)
