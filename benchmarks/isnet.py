"""Write IS-Net (RMBG-1.4's architecture) with seeded weights, quantised as the published file is.

python -m benchmarks.isnet MODEL.onnx
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

# Each stage is a small U-Net: (levels, inner channels, output channels). Zero levels stands for the dilated form.
ENCODER = ((7, 32, 64), (6, 32, 128), (5, 64, 256), (4, 128, 512), (0, 256, 512), (0, 256, 512))
DECODER = ((0, 256, 512), (4, 128, 256), (5, 64, 128), (6, 32, 64), (7, 16, 64))
Stages = tuple[tuple[int, int, int], ...]


class Network:
    def __init__(self, side: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.shapes = {"input": (3, side)}  # channels and side
        self._random = np.random.default_rng(0)

    def node(self, op: str, inputs: list[Any], shape: tuple[int, int], **attributes: Any) -> str:
        name = f"{op}_{len(self.nodes)}"
        names = [each if isinstance(each, str) else f"{name}.{at}" for at, each in enumerate(inputs)]
        self.weights += [numpy_helper.from_array(a, n) for a, n in zip(inputs, names, strict=True) if a is not n]
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        self.shapes[name] = shape
        return name

    def conv(self, x: str, channels: int, gap: int = 1, stride: int = 1) -> str:
        inputs, side = self.shapes[x]
        weight = self._random.uniform(-1, 1, (channels, inputs, 3, 3)) * (0.45 / inputs) ** 0.5
        operands = [x, weight.astype("float32"), self._random.uniform(-0.05, 0.05, channels).astype("float32")]
        geometry = {"pads": [gap] * 4, "dilations": [gap] * 2, "strides": [stride] * 2}
        return self.node("Conv", operands, (channels, side // stride), **geometry)

    def unit(self, x: str, channels: int, gap: int = 1) -> str:
        y = self.conv(x, channels, gap)
        return self.node("Relu", [y], self.shapes[y])

    def halved(self, x: str) -> str:
        channels, side = self.shapes[x]
        return self.node("MaxPool", [x], (channels, -(-side // 2)), kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)

    def resized(self, x: str, side: int) -> str:
        channels, own = self.shapes[x]
        sizes = np.array([1, channels, side, side])
        return x if own == side else self.node("Resize", [x, "", "", sizes], (channels, side), mode="linear")

    def joined(self, deeper: str, skip: str) -> str:
        channels, side = self.shapes[skip]
        return self.node(
            "Concat", [self.resized(deeper, side), skip], (self.shapes[deeper][0] + channels, side), axis=1
        )

    def stage(self, x: str, levels: int, inner: int, channels: int) -> str:
        entry = self.unit(x, channels)
        gaps = [1] * (levels - 1) if levels else [1, 2, 4]
        skips = [self.unit(entry, inner)]
        for gap in gaps[1:]:
            skips.append(self.unit(self.halved(skips[-1]) if levels else skips[-1], inner, gap))
        y = self.unit(skips[-1], inner, 2 * gaps[-1])
        while skips:
            y = self.unit(self.joined(y, skips.pop()), inner if skips else channels, gaps.pop())
        return self.node("Add", [y, entry], self.shapes[y])


def write(path: Path, side: int = 1024, encoder: Stages = ENCODER, decoder: Stages = DECODER) -> None:
    net = Network(side)
    skips = [net.stage(net.conv("input", encoder[0][2], stride=2), *encoder[0])]
    for stage in encoder[1:]:
        skips.append(net.stage(net.halved(skips[-1]), *stage))
    y = skips.pop()
    for stage in decoder:
        y = net.stage(net.joined(y, skips.pop()), *stage)
    net.nodes.append(helper.make_node("Sigmoid", [net.resized(net.conv(y, 1), side)], ["output"]))
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channels, side, side])]
        for name, channels in (("input", 3), ("output", 1))
    ]
    graph = helper.make_graph(net.nodes, "isnet", *ends, net.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    quantize_dynamic(model, path, weight_type=QuantType.QUInt8)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
