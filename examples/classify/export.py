"""Write model.onnx and labels.json for an image classifier, given its hub name or its folder."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForImageClassification


class Probabilities(torch.nn.Module):
    def __init__(self, classifier: torch.nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.classifier(pixels).logits.softmax(-1)


classifier = AutoModelForImageClassification.from_pretrained(sys.argv[1])
torch.onnx.export(
    Probabilities(classifier).eval(),
    (torch.zeros(1, 3, 224, 224),),
    "model.onnx",
    input_names=["pixels"],
    output_names=["probabilities"],
    external_data=False,
)
labels = [label.split(",")[0] for _, label in sorted(classifier.config.id2label.items())]
Path("labels.json").write_text(json.dumps(labels))
