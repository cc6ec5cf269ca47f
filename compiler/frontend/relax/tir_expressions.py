"""TIR's expressions in the scalar language, narrowed to 32-bit words."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...ir import expr
from ...ir.expr import Term
from ...ir.scalars import FUNCTIONS
from ..builder import narrowing

_BINARY = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Mod": "rem", "FloorDiv": "floordiv",
    "FloorMod": "floormod", "Min": "min", "Max": "max", "EQ": "eq", "LT": "lt", "LE": "le", "And": "and", "Or": "or",
    "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor", "LShift": "shift_left", "RShift": "shift_right",
}  # fmt: skip
_MIRRORED = {"GT": "lt", "GE": "le"}
_INTRINSICS = {"fabs": "abs", "nearbyint": "round", "fmod": "rem"}


class UnreadableError(Exception):
    """TIR that has no counterpart here. The text completes 'the function cannot be compiled, as it ...'."""


def dtype_of(node: Any) -> str:
    return str(node.ty.dtype)


def read_expression(node: Any, variables: Mapping[Any, Term], load: Callable[[Any, list[Term]], Term]) -> Term:
    """`load` is given a buffer and its indices."""

    def read(part: Any) -> Term:
        return read_expression(part, variables, load)

    kind = type(node).__name__
    if kind in _BINARY:
        return _arithmetic(_BINARY[kind], dtype_of(node), read(node.a), read(node.b))
    if kind in _MIRRORED:
        return _arithmetic(_MIRRORED[kind], "bool", read(node.b), read(node.a))
    match kind:
        case "IntImm":
            return bool(node.value) if dtype_of(node) == "bool" else int(node.value)
        case "FloatImm":
            return expr.const(node.value, "float32")
        case "Var" if node in variables:
            return variables[node]
        case "TensorLoad":
            return load(node.source, [read(index) for index in node.indices])
        case "NE":
            return expr.logical_not(_arithmetic("eq", "bool", read(node.a), read(node.b)))
        case "Not" | "BitwiseNot":
            return _arithmetic("not", dtype_of(node), read(node.a))
        case "Select":
            return expr.select(read(node.condition), read(node.true_value), read(node.false_value))
        case "Let":
            return read_expression(node.body, {**variables, node.var: read(node.value)}, load)
        case "Cast":
            value = read(node.value)
            if expr.dtype_of(value) == "index" and dtype_of(node) in ("int32", "int64"):
                return value
            return narrowing.convert(value, dtype_of(node.value), dtype_of(node))
        case "Call":
            return _call(str(getattr(node.op, "name", node.op)).rpartition(".")[2], node, read)
    raise UnreadableError(f"uses the expression {kind}")


def _call(name: str, node: Any, read: Callable[[Any], Term]) -> Term:
    if name == "if_then_else":
        return expr.select(*map(read, node.args))
    if name == "likely":
        return read(node.args[0])
    name = _INTRINSICS.get(name, name)
    if name not in FUNCTIONS:
        raise UnreadableError(f"calls {name}")
    return _arithmetic(name, dtype_of(node), *map(read, node.args))


def _arithmetic(op: str, dtype: str, *operands: Term) -> Term:
    if any(expr.dtype_of(operand) == "int32" for operand in operands):
        for operand in operands:
            if isinstance(operand, int) and not -(2**31) <= operand < 2**31:
                raise UnreadableError(f"has the constant {operand}, which does not fit in 32 bits")
    return narrowing.arithmetic(op, dtype, *operands)
