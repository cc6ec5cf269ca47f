"""Prints expressions as WebAssembly text. An index is an i64, a bool an i32 and a float an f32. Nothing traps."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator

from ..ir.expr import Expr, Term, wrap

TYPES = {"index": "i64", "bool": "i32", "float32": "f32"}
_INT64_MAX = 2**63 - 1

# (operation, the operands' type) -> instruction. The calls go to support.wat.
_INSTRUCTIONS = {
    ("floordiv", "index"): "call $floordiv", ("floormod", "index"): "call $floormod",
    ("min", "index"): "call $min", ("max", "index"): "call $max",
    ("lt", "index"): "i64.lt_s", ("le", "index"): "i64.le_s", ("eq", "index"): "i64.eq",
    ("and", "bool"): "i32.and", ("or", "bool"): "i32.or", ("not", "bool"): "i32.eqz", ("eq", "bool"): "i32.eq",
    ("min", "bool"): "i32.and", ("max", "bool"): "i32.or", ("lt", "bool"): "i32.lt_u", ("le", "bool"): "i32.le_u",
    ("round", "float32"): "f32.nearest",
    ("floordiv", "float32"): "call $float_floordiv", ("floormod", "float32"): "call $float_floormod",
    **{(op, "float32"): f"f32.{op}" for op in (
        "add", "sub", "mul", "div", "neg", "abs", "min", "max", "floor", "ceil", "trunc", "sqrt", "lt", "le", "eq"
    )},
}  # fmt: skip
_CASTS = {
    ("index", "bool"): "(i64.ne {} (i64.const 0))",
    ("index", "float32"): "(f32.convert_i64_s {})",
    ("bool", "index"): "(i64.extend_i32_u {})",
    ("bool", "float32"): "(f32.convert_i32_u {})",
    ("float32", "index"): "(i64.trunc_sat_f32_s {})",
    ("float32", "bool"): "(f32.ne {} (f32.const 0))",
}


class Symbols:
    """The globals that hold symbols. They are numbered, since a symbol's name is the model's own text."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str], int] = {}

    def name(self, symbol: Expr) -> str:
        return f"$s{self._numbers.setdefault((symbol.name, symbol.dtype), len(self._numbers))}"

    def declarations(self) -> list[str]:
        return [
            f"(global $s{number} (mut {TYPES[dtype]}) ({TYPES[dtype]}.const 0))"
            for (_, dtype), number in self._numbers.items()
        ]


class Body:
    """The body of one function, which computes each subexpression once."""

    def __init__(self, symbols: Symbols) -> None:
        self.lines: list[str] = []
        self._symbols = symbols
        self._locals: list[str] = []
        self._known: dict[Expr, str] = {}

    def add(self, *lines: str) -> None:
        self.lines += lines

    def value(self, term: Term) -> str:
        """An instruction that gives the term's value. What it depends on is added to the body first."""
        root = wrap(term)
        stack = [root]
        while stack:
            node = stack[-1]
            if missing := [arg for arg in node.args if arg not in self._known]:
                stack += missing
                continue
            stack.pop()
            if node not in self._known:
                text = self._instruction(node, [self._known[arg] for arg in node.args])
                self._known[node] = self.local(TYPES[node.dtype], text) if node.args else text
        return self._known[root]

    def local(self, kind: str, value: str) -> str:
        """Compute `value` here, and return the instruction that gets it."""
        self._locals.append(f"(local $v{len(self._locals)} {kind})")
        self.add(f"(local.set $v{len(self._locals) - 1} {value})")
        return f"(local.get $v{len(self._locals) - 1})"

    def set(self, symbol: Expr, value: str) -> None:
        self.add(f"(global.set {self._symbols.name(symbol)} {value})")
        self.forget()

    def forget(self) -> None:
        """What was computed so far may be out of date, or may have been skipped."""
        self._known.clear()

    @contextlib.contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """What is added meanwhile runs only if the condition holds. It must set no symbol."""
        known = dict(self._known)
        self.add(f"(if {condition} (then")
        yield
        self.add("))")
        self._known = known

    def function(self, header: str) -> str:
        return "\n  ".join([f"(func {header}", *self._locals, *self.lines]) + ")"

    def _instruction(self, node: Expr, args: list[str]) -> str:
        if not node.on_host:
            raise TypeError(f"the host program cannot compute {node}")
        match node.op:
            case "const":
                return constant(node.number, node.dtype)
            case "symbol":
                return f"(global.get {self._symbols.name(node)})"
            case "select":
                return f"(select {args[1]} {args[2]} {args[0]})"
            case "cast":
                return _CASTS[node.args[0].dtype, node.dtype].format(args[0])
            case "poly":
                products = [_product(coefficient, [args[i] for i in at]) for coefficient, at in node.value]
                return functools.reduce("(call $add {} {})".format, products)
        return f"({_INSTRUCTIONS[node.op, node.args[0].dtype]} {' '.join(args)})"


def constant(number: float, dtype: str = "index") -> str:
    if dtype == "float32":
        return f"(f32.const {float(number).hex() if math.isfinite(number) else number})"
    return f"({TYPES[dtype]}.const {max(-_INT64_MAX - 1, min(int(number), _INT64_MAX))})"


def word(number: int) -> str:
    return f"(i32.const {number})"


def _product(coefficient: int, factors: list[str]) -> str:
    return functools.reduce(
        "(call $mul {} {})".format, factors if coefficient == 1 and factors else [constant(coefficient), *factors]
    )
