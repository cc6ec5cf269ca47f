"""Architectures that the benchmarks need and that no library here has."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv3x3(inputs: int, outputs: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class DenseBlock(nn.Module):
    def __init__(self, width: int = 64, growth: int = 32) -> None:
        super().__init__()
        self.grow = nn.ModuleList(conv3x3(width + step * growth, growth) for step in range(4))
        self.merge = conv3x3(width + 4 * growth, width)

    def forward(self, x: Tensor) -> Any:
        features = [x]
        for conv in self.grow:
            features.append(functional.leaky_relu(conv(torch.cat(features, 1) if features[1:] else x), 0.2))
        return self.merge(torch.cat(features, 1)) * 0.2 + x


class ResidualInResidual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(DenseBlock(), DenseBlock(), DenseBlock())

    def forward(self, x: Tensor) -> Any:
        return self.blocks(x) * 0.2 + x


class RealEsrgan(nn.Module):
    """RRDBNet at four times the size."""

    def __init__(self) -> None:
        super().__init__()
        self.first = conv3x3(3, 64)
        self.body = nn.Sequential(*(ResidualInResidual() for _ in range(23)), conv3x3(64, 64))
        self.upsample = nn.ModuleList(conv3x3(64, 64) for _ in range(2))
        self.last = nn.Sequential(conv3x3(64, 64), nn.LeakyReLU(0.2), conv3x3(64, 3))

    def forward(self, image: Tensor) -> Any:
        x = self.first(image)
        x = x + self.body(x)
        for conv in self.upsample:
            x = functional.leaky_relu(conv(functional.interpolate(x, scale_factor=2, mode="nearest")), 0.2)
        return self.last(x)


def conv_silu(inputs: int, outputs: int, window: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, window, stride, window // 2), nn.SiLU())


class SplitBlocks(nn.Module):
    """Half of the channels go through a chain of blocks, and every link of the chain is kept."""

    def __init__(self, inputs: int, outputs: int, blocks: int = 1, residual: bool = True) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.spread, self.merge = conv_silu(inputs, outputs), conv_silu((2 + blocks) * half, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv_silu(half, half, 3), conv_silu(half, half, 3)) for _ in range(blocks)
        )

    def forward(self, x: Tensor) -> Any:
        links = list(self.spread(x).chunk(2, 1))
        for block in self.blocks:
            links.append(block(links[-1]) + links[-1] if self.residual else block(links[-1]))
        return self.merge(torch.cat(links, 1))


class Detector(nn.Module):
    """A one-stage detector with the layers and widths of YOLOv8n: 4 distances and 80 scores for each place."""

    def __init__(self) -> None:
        super().__init__()
        widths = (64, 128, 256)
        self.stem = nn.Sequential(conv_silu(3, 16, 3, 2), conv_silu(16, 32, 3, 2), SplitBlocks(32, 32))
        self.stages = nn.ModuleList(
            nn.Sequential(conv_silu(width // 2, width, 3, 2), SplitBlocks(width, width, blocks))
            for width, blocks in zip(widths, (2, 2, 1), strict=True)
        )
        self.narrow, self.pooled = conv_silu(256, 128), conv_silu(512, 256)
        self.up = nn.ModuleList(SplitBlocks(3 * width, width, residual=False) for width in (128, 64))
        self.shrink = nn.ModuleList(conv_silu(width, width, 3, 2) for width in (64, 128))
        self.down = nn.ModuleList(SplitBlocks(3 * width, 2 * width, residual=False) for width in (64, 128))
        self.boxes, self.scores = (
            nn.ModuleList(
                nn.Sequential(conv_silu(width, size, 3), conv_silu(size, size, 3), nn.Conv2d(size, size, 1))
                for width in widths
            )
            for size in (64, 80)
        )

    def forward(self, image: Tensor) -> Any:
        fine = self.stages[0](self.stem(image))
        middle = self.stages[1](fine)
        pyramid = [self.narrow(self.stages[2](middle))]
        for _ in range(3):
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pyramid, 1))
        middle = self.up[0](torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.up[1](torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        bins, scores = (
            torch.cat([head(level).flatten(2) for head, level in zip(heads, (fine, middle, coarse), strict=True)], 2)
            for heads in (self.boxes, self.scores)
        )
        distances = (bins.view(1, 4, 16, -1).softmax(2) * torch.arange(16.0).view(16, 1)).sum(2)
        return torch.cat([distances, scores.sigmoid()], 1)


def conv_relu(inputs: int, outputs: int, gap: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=gap, dilation=gap), nn.ReLU())


def enlarged(x: Tensor, factor: int = 2) -> Any:
    return functional.interpolate(x, scale_factor=factor, mode="bilinear")


def halved(x: Tensor) -> Any:
    return functional.max_pool2d(x, 2)


class InnerU(nn.Module):
    """A small U of its own, which goes down by pooling or, at the coarsest levels, by dilation."""

    def __init__(self, inputs: int, levels: int, dilated: bool = False, width: int = 16, outputs: int = 64) -> None:
        super().__init__()
        gaps = [2**level if dilated else 1 for level in range(levels)]
        self.dilated = dilated
        self.first, self.bottom = conv_relu(inputs, outputs), conv_relu(width, width, 2 * gaps[-1])
        self.down = nn.ModuleList(conv_relu(width if i else outputs, width, gap) for i, gap in enumerate(gaps))
        self.up = nn.ModuleList(conv_relu(2 * width, width if i else outputs, gap) for i, gap in enumerate(gaps))

    def forward(self, x: Tensor) -> Any:
        x = entry = self.first(x)
        skips: list[Tensor] = []
        for conv in self.down:
            skips.append(x := conv(halved(x) if skips and not self.dilated else x))
        x = self.bottom(x)
        for conv in reversed(self.up):
            x = conv(torch.cat([x, skips.pop()], 1))
            x = enlarged(x) if skips and not self.dilated else x
        return x + entry


class NestedU(nn.Module):
    """A salient-object mask, by the layers and widths of the small U2-Net."""

    def __init__(self) -> None:
        super().__init__()
        shapes = [(6, False), (5, False), (4, False), (3, False), (3, True), (3, True)]
        self.down = nn.ModuleList(InnerU(64 if i else 3, *shape) for i, shape in enumerate(shapes))
        self.up = nn.ModuleList(InnerU(128, *shape) for shape in reversed(shapes[:-1]))
        self.sides, self.fuse = nn.ModuleList(conv3x3(64, 1) for _ in shapes), nn.Conv2d(len(shapes), 1, 1)

    def forward(self, x: Tensor) -> Any:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(x := block(halved(x) if skips else x))
        levels = [skips.pop()]
        for block in self.up:
            levels.append(block(torch.cat([enlarged(levels[-1]), skips.pop()], 1)))
        masks = [side(level) for side, level in zip(self.sides, reversed(levels), strict=True)]
        return self.fuse(torch.cat([enlarged(mask, 2**i) if i else mask for i, mask in enumerate(masks)], 1)).sigmoid()
