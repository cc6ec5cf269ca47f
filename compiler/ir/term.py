"""The node of the scalar language. `expr.py` builds and simplifies these; nothing else should make one."""

from __future__ import annotations

import zlib
from types import ModuleType
from typing import Any, Literal, TypeAlias
from weakref import WeakValueDictionary

# `index` is exact integer arithmetic on sizes and positions: 64 bits on the host, 32 on the GPU.
DType: TypeAlias = Literal["index", "bool", "int32", "uint32", "float32"]
Term: TypeAlias = "Expr | int"  # a constant index is a plain int, and a constant condition a plain bool
Operand: TypeAlias = "Expr | int | float"

# What the host program can compute.
HOST_OPS = frozenset({
    "const", "symbol", "poly", "floordiv", "floormod", "min", "max", "lt", "le", "eq", "and", "or", "not", "select",
    "cast", "add", "sub", "mul", "div", "neg", "abs", "floor", "ceil", "round", "trunc", "sqrt",
})  # fmt: skip


class Expr:
    """An immutable, interned expression: two that are written alike are the same object, so `==` is structural.

    | op | value | args |
    |---|---|---|
    | const | the number (a float as its hex text) | |
    | symbol | (name, lowest, highest) | |
    | axis | name | extent |
    | poly | ((coefficient, positions in args), ...) | the factors: a sum of products, always of type index |
    | load | tensor or buffer name | its indices, or one flat offset |
    | checked | the fault | value, condition |
    | reduce | combiner | body, axes... |
    | all others | None | operands |
    """

    __slots__ = ("__weakref__", "args", "axes", "digest", "dtype", "loads", "memo", "on_host", "op", "value")
    __array_ufunc__ = None  # numpy scalars defer to the operators below

    op: str
    dtype: DType
    args: tuple[Expr, ...]
    value: Any
    digest: int  # orders operands the same way under any hash seed
    axes: frozenset[Expr]  # the free axes in it
    loads: frozenset[str]  # the tensors or buffers that it reads
    on_host: bool  # whether the host program can compute it
    memo: dict[str, Any]

    @property
    def name(self) -> str:
        """The name of a symbol, an axis or a loaded tensor."""
        return str(self.value[0] if self.op == "symbol" else self.value)

    @property
    def extent(self) -> Term:
        """An axis runs from zero up to this."""
        return plain(self.args[0])

    @property
    def number(self) -> int | float:
        """The value of a constant."""
        return float.fromhex(self.value) if self.dtype == "float32" else self.value

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is known only at run time")

    def __repr__(self) -> str:
        from .describe import describe

        return describe(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return intern, (self.op, self.dtype, self.args, self.value)

    # fmt: off
    def __add__(self, other: Operand) -> Term: return _apply("add", self, other)
    def __radd__(self, other: Operand) -> Term: return _apply("add", other, self)
    def __sub__(self, other: Operand) -> Term: return _apply("sub", self, other)
    def __rsub__(self, other: Operand) -> Term: return _apply("sub", other, self)
    def __mul__(self, other: Operand) -> Term: return _apply("mul", self, other)
    def __rmul__(self, other: Operand) -> Term: return _apply("mul", other, self)
    def __truediv__(self, other: Operand) -> Term: return _apply("div", self, other)
    def __rtruediv__(self, other: Operand) -> Term: return _apply("div", other, self)
    def __floordiv__(self, other: Operand) -> Term: return _apply("floordiv", self, other)
    def __rfloordiv__(self, other: Operand) -> Term: return _apply("floordiv", other, self)
    def __mod__(self, other: Operand) -> Term: return _apply("floormod", self, other)
    def __rmod__(self, other: Operand) -> Term: return _apply("floormod", other, self)
    def __neg__(self) -> Term: return _apply("neg", self)
    def __lt__(self, other: Operand) -> Term: return _apply("lt", self, other)
    def __le__(self, other: Operand) -> Term: return _apply("le", self, other)
    def __gt__(self, other: Operand) -> Term: return _apply("lt", other, self)
    def __ge__(self, other: Operand) -> Term: return _apply("le", other, self)
    def __and__(self, other: Operand) -> Term: return _apply("and", self, other)
    def __rand__(self, other: Operand) -> Term: return _apply("and", other, self)
    def __or__(self, other: Operand) -> Term: return _apply("or", self, other)
    def __ror__(self, other: Operand) -> Term: return _apply("or", other, self)
    # fmt: on


_builders: list[ModuleType] = []


def _apply(op: str, *operands: Operand) -> Term:
    if not _builders:  # `expr` imports this module
        from . import expr

        _builders.append(expr)
    result: Term = _builders[0].apply(op, *operands)
    return result


_interned: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()
_EMPTY: frozenset[Any] = frozenset()


def intern(op: str, dtype: DType, args: tuple[Expr, ...] = (), value: Any = None) -> Expr:
    """The one node with these fields, unsimplified."""
    key = (op, dtype, args, value)
    node = _interned.get(key)
    if node is not None:
        return node
    node = Expr()
    node.op, node.dtype, node.args, node.value, node.memo = op, dtype, args, value, {}
    node.digest = hash((zlib.crc32(f"{op}{dtype}{value!r}".encode()), *(arg.digest for arg in args)))
    node.on_host = op in HOST_OPS and dtype not in ("int32", "uint32") and all(arg.on_host for arg in args)
    node.axes = node.loads = _EMPTY
    for arg in args:
        node.axes = node.axes if arg.axes <= node.axes else node.axes | arg.axes
        node.loads = node.loads if arg.loads <= node.loads else node.loads | arg.loads
    if op == "axis":
        node.axes = frozenset((node,))
    elif op == "reduce":
        node.axes = node.axes.difference(args[1:])
    elif op == "load":
        node.loads = node.loads | {value}
    return _interned.setdefault(key, node)


def plain(node: Expr) -> Term:
    """A constant index or condition as a Python value; anything else as it is."""
    if node.op == "const" and node.dtype in ("index", "bool"):
        return node.value  # type: ignore[no-any-return]
    return node


def wrap(term: Term) -> Expr:
    """The inverse of `plain`."""
    if isinstance(term, Expr):
        return term
    return intern("const", "bool", (), term) if isinstance(term, bool) else intern("const", "index", (), int(term))
