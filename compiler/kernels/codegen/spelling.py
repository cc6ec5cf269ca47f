"""How WGSL spells the scalar language's types, constants and functions."""

from __future__ import annotations

import functools
import math
import re
from importlib import resources

import numpy as np

from ...ir.expr import DType, Expr
from ...ir.wide_scalars import WIDE_SPELLINGS

# An index is a u32 that wraps; it is read as signed only where it may be negative and that matters.
TYPES: dict[DType, str] = {"index": "u32", "bool": "bool", "int32": "i32", "uint32": "u32", "float32": "f32"}

_ANY_TYPE = {
    "add": "({} + {})", "sub": "({} - {})", "mul": "({} * {})", "neg": "(-{})", "abs": "abs({})", "sign": "sign({})",
    "min": "min({}, {})", "max": "max({}, {})", "lt": "({} < {})", "le": "({} <= {})", "eq": "({} == {})",
    "and": "({} & {})", "or": "({} | {})", "xor": "({} ^ {})", "not": "(~{})",
}  # fmt: skip
_FLOAT_FUNCTIONS = {
    **{name: name for name in ("floor", "ceil", "trunc", "round")},
    "exp": "exponential", "exp2": "power_of_two", "log": "logarithm", "log2": "binary_logarithm",
    "erf": "erf", "sigmoid": "sigmoid", "round_to_float16": "round_to_float16", "rsqrt": "inverseSqrt",
    "sqrt": "square_root", "expm1": "exp_minus_one", "log1p": "log_one_plus", "isnan": "is_nan", "isinf": "is_inf",
    "sin": "sine", "cos": "cosine", "tan": "tangent", "sinh": "hyperbolic_sine", "tanh": "hyperbolic_tangent",
    "asin": "inverse_sine", "acos": "inverse_cosine", "atan": "inverse_tangent", "cosh": "hyperbolic_cosine",
    "asinh": "inverse_sinh", "acosh": "inverse_cosh", "atanh": "inverse_tanh",
}  # fmt: skip
_BY_TYPE: dict[DType, dict[str, str]] = {
    "float32": {
        **{op: name + "({})" for op, name in _FLOAT_FUNCTIONS.items()},
        "div": "divide({}, {})", "rem": "remainder({}, {})", "floormod": "floor_mod({}, {})",
        "floordiv": "floor(divide({}, {}))", "pow": "power({}, {})", "atan2": "angle({}, {})",
        "min": "smaller({}, {})", "max": "larger({}, {})",
    },
    "int32": {
        "div": "divide_i32({}, {})", "rem": "remainder_i32({}, {})", "pow": "power_i32({}, {})",
        "floordiv": "floor_div_i32({}, {})", "floormod": "floor_mod_i32({}, {})",
        "shift_left": "shift_left_i32({}, {})", "shift_right": "shift_right_i32({}, {})",
    },
    "uint32": {
        **WIDE_SPELLINGS,
        "div": "divide_u32({}, {})", "floordiv": "divide_u32({}, {})", "pow": "power_u32({}, {})",
        "rem": "remainder_u32({}, {})", "floormod": "remainder_u32({}, {})", "neg": "(0u - {})", "sign": "min({}, 1u)",
        "shift_left": "shift_left_u32({}, {})", "shift_right": "shift_right_u32({}, {})",
    },
    "bool": {
        "not": "(!{})", "xor": "({} != {})", "min": "({} & {})", "max": "({} | {})",
        "lt": "(!{} & {})", "le": "(!{} | {})",
    },
    "index": {"floordiv": "({} / {})", "floormod": "({} % {})"},
}  # fmt: skip


def spell(op: str, dtype: DType, *operands: str) -> str:
    """A function of operands of type `dtype`."""
    return (_BY_TYPE[dtype].get(op) or _ANY_TYPE[op]).format(*operands)


def literal(constant: Expr) -> str:
    number = constant.number
    if constant.dtype == "bool":
        return "true" if number else "false"
    if constant.dtype == "int32":
        return f"{number}i" if number >= 0 else f"i32({number})"
    if constant.dtype == "index":  # saturated, so that sentinels such as INT64_MAX still compare as they should
        return f"{max(-(2**31), min(number, 2**31 - 1)) % 2**32}u"
    if constant.dtype == "uint32":
        return f"{number}u"
    if not math.isfinite(number) or 0 < abs(number) < 2.0**-126:
        return f"from_bits({int(np.float32(number).view(np.uint32)):#x}u)"
    # Tint refuses a decimal that lies above the largest float, even if it rounds to it.
    text = re.sub("0+p", "p", float(number).hex()) if abs(number) > 1e38 else str(np.float32(number))
    return f"({text}f)" if text.startswith("-") else f"{text}f"


@functools.cache
def _library() -> dict[str, str]:
    files = (resources.files(__package__) / name for name in ("functions.wgsl", "wide.wgsl"))
    text = "\n".join(each.read_text(encoding="utf-8") for each in files)
    parts = [part.strip() for part in text.split("\n\n")]
    return {found[1]: part for part in parts if (found := re.search(r"^fn (\w+)", part, re.MULTILINE))}


def functions_called_by(source: str) -> list[str]:
    """The parts of `functions.wgsl` and `wide.wgsl` that `source` needs and does not define itself."""
    library = _library()
    own = set(re.findall(r"\bfn (\w+)", source))
    needed: set[str] = set()
    pending = [source]
    while pending:
        called = (set(re.findall(r"\b(\w+)\(", pending.pop())) & library.keys()) - needed - own
        needed |= called
        pending += [library[name] for name in called]
    return [text for name, text in library.items() if name in needed]
