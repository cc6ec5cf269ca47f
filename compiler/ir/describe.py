"""Expressions as text for people: error messages, signatures and dumps."""

from __future__ import annotations

from .term import Expr, Term

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "floormod": "%",
    "lt": "<", "le": "<=", "eq": "==", "and": "and", "or": "or",
}  # fmt: skip


def describe(term: Term) -> str:
    if not isinstance(term, Expr):
        return str(term)
    match term.op:
        case "const":
            return f"{term.number:.9g}" if term.dtype == "float32" else str(term.number)
        case "symbol" | "axis":
            return term.name
        case "result":
            return "result"
        case "poly":
            rows = sorted(term.value, key=lambda row: (not row[1], row[0] < 0, -abs(row[0])))
            return " + ".join(_product(term, *row) for row in rows).replace("+ -", "- ")
        case "load":
            return f"{term.name}[{', '.join(map(describe, term.args))}]"
        case "reduce":
            ranges = ", ".join(f"{axis.name} < {describe(axis.extent)}" for axis in term.args[1:])
            return f"{term.value}({describe(term.args[0])} for {ranges})"
        case op if op in _INFIX:
            return f" {_INFIX[op]} ".join(map(_operand, term.args))
    return f"{term.dtype if term.op == 'cast' else term.op}({', '.join(map(describe, term.args))})"


def _product(poly: Expr, coefficient: int, positions: tuple[int, ...]) -> str:
    factors = [_operand(poly.args[position]) for position in positions]
    if abs(coefficient) != 1 or not factors:
        factors.insert(0, str(abs(coefficient)))
    return ("-" if coefficient < 0 else "") + " * ".join(factors)


def _operand(node: Expr) -> str:
    return f"({describe(node)})" if node.op == "poly" or node.op in _INFIX else describe(node)
