"""Functions of 64-bit numbers, which `kernels/codegen/wide.wgsl` computes, and their values on constants.

The scalar language has only words. So an operand is two uint32, low and high, and each function stands in it twice:
`NAME_low` and `NAME_high` give the halves of its result.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable

import numpy as np


def _signed(bits: int) -> int:
    return bits - (bits >> 63 << 64)


def _real(bits: int) -> np.float64:
    return np.uint64(bits).view(np.float64)


def _bits(number: float | np.floating) -> int:
    return int(np.float64(number).view(np.uint64))


def _quotient(a: int, b: int) -> int:
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ON_BITS: dict[str, Callable[..., int]] = {
    "u64_add": lambda a, b: a + b,
    "u64_sub": lambda a, b: a - b,
    "u64_mul": lambda a, b: a * b,
    "u64_div": _quotient,
    "i64_div": lambda a, b: _quotient(_signed(a), _signed(b)),
    "u64_pow": lambda a, b: pow(a, b, 2**64),
    "u64_shift_left": lambda a, b: a << min(b, 64),
    "u64_shift_right": lambda a, b: a >> min(b, 64),
    "i64_shift_right": lambda a, b: _signed(a) >> min(b, 64),
    "u64_less": lambda a, b: a < b,
    "i64_less": lambda a, b: _signed(a) < _signed(b),
    "f64_less": lambda a, b: bool(_real(a) < _real(b)),
    "f64_add": lambda a, b: _bits(_real(a) + _real(b)),
    "f64_mul": lambda a, b: _bits(_real(a) * _real(b)),
    "f64_div": lambda a, b: _bits(_real(a) / _real(b)),
    "f64_rem": lambda a, b: _bits(np.fmod(_real(a), _real(b))),
    "f64_sqrt": lambda a: _bits(np.sqrt(_real(a))),
    "f64_from_u64": lambda a: _bits(float(a)),
    "f64_from_i64": lambda a: _bits(float(_signed(a))),
    "f64_to_i64": lambda a: int(_real(a)) if math.isfinite(_real(a)) else 0,
    "f64_from_f32": lambda a: _bits(np.uint32(a).view(np.float32)),
    "f64_to_f32": lambda a: int(np.float32(_real(a)).view(np.uint32)),
}  # fmt: skip
_HALVES = {"low": 0, "high": 1}
_LOOPS = {"u64_div": 66, "i64_div": 66, "u64_pow": 66, "f64_div": 60, "f64_sqrt": 60, "f64_rem": 2100}


def _evaluate(function: Callable[..., int], half: int, _: str, *words: int) -> int:
    operands = [low | high << 32 for low, high in zip(words[::2], words[1::2], strict=True)]
    with np.errstate(all="ignore"):
        return int(function(*operands)) >> 32 * half & 0xFFFFFFFF


def _spelling(name: str, half: int) -> str:
    operands = ["vec2({}, {})"] * len(inspect.signature(_ON_BITS[name]).parameters)
    return f"{name}({', '.join(operands)}).{'xy'[half]}"


_OPS = {f"{name}_{suffix}": (name, half) for name in _ON_BITS for suffix, half in _HALVES.items()}
WIDE_FUNCTIONS = {op: functools.partial(_evaluate, _ON_BITS[name], half) for op, (name, half) in _OPS.items()}
WIDE_SPELLINGS = {op: _spelling(name, half) for op, (name, half) in _OPS.items()}
WIDE_TURNS = {op: _LOOPS.get(name, 0) for op, (name, _) in _OPS.items()}
