"""The command list that the host program writes. docs/formats.md is the specification."""

import enum
import struct
from typing import NamedTuple

HEADER = struct.Struct("<11I")


class Opcode(enum.IntEnum):
    DISPATCH = 1
    COPY = 2
    CLEAR = 3
    SUBMIT = 4
    INPUT = 5
    OUTPUT = 6
    READ = 7
    CHECK = 8
    COMPILE = 9
    PAGES = 10


class Ending(enum.IntEnum):
    COMPLETE = 0
    PAUSED = 1
    FAULT = 2


class CommandList(NamedTuple):
    is_last: bool
    commands: bytes
    uniforms: bytes
    sizes: tuple[int, ...]
    state_lengths: tuple[int, ...]
    work: int  # for `learn`


def split_commands(commands: bytes) -> list[tuple[int, tuple[int, ...]]]:
    """Each command's opcode and operands."""
    words = struct.unpack(f"<{len(commands) // 4}I", commands)
    result = []
    position = 0
    while position < len(words):
        head = words[position]
        start = position + 1
        position = start + (head >> 8)
        result.append((head & 255, words[start:position]))
    return result
