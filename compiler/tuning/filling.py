"""Fills buffers with seeded values on the GPU, so that no data travels."""

from __future__ import annotations

import struct
from enum import IntEnum
from pathlib import Path

from ..devices.trial_device import Call, Shader

FILL = Shader(Path(__file__).with_name("fill.wgsl").read_text("utf-8"), ("storage", "uniform"))
_HELPER_WORKGROUPS = 512


class Pattern(IntEnum):
    """As in fill.wgsl."""

    WORD = 0
    FLOATS = 1
    HALVES = 2
    INTEGERS = 3
    BITS = 4


def pattern_for(storage: str) -> Pattern:
    patterns = {"float32": Pattern.FLOATS, "float16": Pattern.HALVES}
    return Pattern.INTEGERS if storage in ("int32", "uint32") else patterns.get(storage, Pattern.BITS)


def fill(
    create: dict[str, int | bytes], name: str, words: int, pattern: Pattern, seed: int, low: float, span: float
) -> Call:
    """Adds the call's settings to the buffers that a job will `create`."""
    settings = f"fill {len(create)}"
    create[settings] = struct.pack("<IIff", pattern, seed, low, span)
    return Call(FILL, (name, settings), helper_grid(words))


def padded_bytes(words: int) -> int:
    return 16 * max(1, -(-words // 4))


def helper_grid(words: int) -> tuple[int, int, int]:
    return min(_HELPER_WORKGROUPS, words // 1024 + 1), 1, 1
