"""What decides a random operator's draws, which the front end computes in kernels and `run --check` in ONNX.

stream  = key, or mixed(mixed(run's seed) + key) if the node has no seed of its own
stream  = mixed(stream + turn), for each loop around the node, outermost first
counter = mixed(element's flat position + mixed(stream))
word n  = mixed(counter xor mixed(stream + n)), for n = 1, 2, whose top bits make a fraction
"""

from __future__ import annotations

import zlib

from .program import NodePath

# `mixed` is MurmurHash3's finaliser, a permutation of the uint32s: `(word xor (word >> shift)) * factor` for each.
MIXING = ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1))
FRACTION_BITS = 23


def stream_key(path: NodePath, seed: float | None) -> int:
    """Nodes draw alike only if they have equal seeds."""
    return zlib.crc32(repr(path if seed is None else float(seed)).encode())
