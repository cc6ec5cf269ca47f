"""Small helpers for converters that write out an element at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from ....ir import expr
from ....ir.expr import Expr, Operand, Term
from ...builder import Builder, Value
from ..registry import find_converter

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Index: TypeAlias = tuple[Term, ...]


def real(number: Operand) -> Expr:
    return expr.wrap(expr.cast(number, "float32"))


def whole(rounding: str, number: Operand) -> Term:
    """A float as a coordinate, by `floor`, `ceil`, `round` or `trunc`."""
    return expr.cast(expr.apply(rounding, number), "index")


def inside(index: Sequence[Term], shape: Sequence[Term]) -> Term:
    return expr.all_of((at >= 0) & (at < size) for at, size in zip(index, shape, strict=True))


def check_choice(g: Builder, attribute: str, given: object, choices: Iterable[object]) -> None:
    if given not in (allowed := tuple(choices)):
        g.refuse(f"{attribute} is {given!r}, which is none of {', '.join(map(str, allowed))}")


def refuse_given(g: Builder, **features: object) -> None:
    """Refuse each of these operands that is there, and each of these attributes that is set."""
    for name, given in features.items():
        if isinstance(given, Value) or given:
            g.refuse(f"{name} is not supported", "export the model without it")


def check_rank(g: Builder, value: Value, what: str, *ranks: int) -> None:
    if value.rank not in ranks:
        g.refuse(f"{what} has rank {value.rank}, but must have rank {' or '.join(map(str, ranks))}")


def fixed_size(g: Builder, size: Term, what: str) -> int:
    if not isinstance(size, int):
        g.refuse(f"{what} is known only at run time", "fix it with import --dim or --shape")
    return size


def check_integers(g: Builder, value: Value, what: str) -> None:
    if "int" not in value.dtype:
        g.refuse(f"{what} must be integers, but have the type {value.dtype}")


def standard(g: Builder, op: str, opset: int, /, *operands: Value | None, **attributes: Any) -> Value:
    """ONNX's own `op`, for an operator of another domain or format that is defined by it."""
    converter = find_converter("", op, opset)
    if converter is None or not all(map(converter.takes, attributes)):
        g.refuse(f"{op} has no attributes {sorted(attributes)} at opset {opset}")
    y: Value = converter.function(g, *operands, **attributes)
    return y
