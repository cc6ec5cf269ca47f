"""Where float arithmetic must be kept from a driver, which WGSL lets reorder it and assume that all is finite.

An operand passed through `settled` is rounded and opaque, for one integer instruction. A product may still fuse with
a sum, which only spares a rounding.
"""

from __future__ import annotations

from ...ir.expr import Expr

_SUMS = ("add", "sub")
_PRODUCTS = ("mul", "div")
_ON_BITS = ("neg", "abs", "min", "max", "isnan", "isinf", "cast", "bitcast", "select", "checked")  # nothing to rewrite
# Drivers cancel these against each other and against products, which changes what overflows or is NaN.
_INVERTIBLE = ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "pow")
_EXTREME = 2.0**60


def must_settle(node: Expr, position: int) -> bool:
    """Whether a driver could change the value of `node` by looking into its operand at `position`."""
    operand = node.args[position]
    if operand.dtype != "float32" or node.op in _ON_BITS:
        return False
    if operand.op == "const":  # x * 0; infinities and NaN are hidden wherever they stand
        return operand.number == 0 and node.op in _PRODUCTS
    if position == 1 and node.args[0] is operand and node.op not in ("add", "mul"):  # x - x and x / x
        return True
    if operand.on_host:
        return False
    while operand.op in ("neg", "abs", "checked"):
        operand = operand.args[0]
    if operand.op in _SUMS:  # (1 - p) + 1e-10
        return node.op != "mul" or not _is_dequantized(operand)
    if node.op == operand.op == "mul":  # two constants would be multiplied first
        return bool(_constants(node) and _constants(operand))
    return operand.op in (*_PRODUCTS, *_INVERTIBLE) and node.op not in _SUMS


def is_extreme_product(node: Expr) -> bool:
    """Such as mask * lowest. Even a template's own factor, moved onto the constant, would make that infinite."""
    return node.op == "mul" and node.dtype == "float32" and any(abs(each) > _EXTREME for each in _constants(node))


def _constants(node: Expr) -> list[float]:
    return [arg.number for arg in node.args if arg.op == "const"]


def _is_dequantized(node: Expr) -> bool:
    """A level less its zero point is exact, and is computed in the innermost loop of a product."""
    return node.op == "sub" and node.args[0].op == "cast" and node.args[0].args[0].dtype != "bool"
