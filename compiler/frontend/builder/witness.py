"""Whether some sizes meet a condition, found by trying many.

A "no" is not a proof. It may only make the compiler leave a case out and require that the case does not arise.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...ir.expr import Expr, Term
from ...ir.recipes import Array
from ...ir.rewrite import nodes, symbols

_TRIALS = 2**14
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floordiv": np.floor_divide, "floormod": np.mod, "min": np.minimum, "max": np.maximum,
    "lt": np.less, "le": np.less_equal, "eq": np.equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not, "select": np.where,
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "abs": np.abs,
    "floor": np.floor, "ceil": np.ceil, "round": np.rint, "trunc": np.trunc, "sqrt": np.sqrt,
}  # fmt: skip
_TYPES = {"index": np.int64, "bool": np.bool_, "float32": np.float32}


def has_witness(condition: Term, facts: Iterable[Term]) -> bool:
    """Whether `condition` can hold together with those `facts` that speak only of its own symbols."""
    if not isinstance(condition, Expr):
        return bool(condition)
    own = _symbols(condition)
    conditions = [condition, *(fact for fact in facts if isinstance(fact, Expr) and _symbols(fact) <= own)]
    order = list(nodes(*conditions))
    if not all(node.on_host for node in order):
        return True
    unknowns = symbols(condition)
    ranges = tuple((each.dtype, *each.value[1:]) for each in unknowns)
    values = dict(zip(unknowns, _trials(ranges, _landmarks(order)), strict=True))
    with np.errstate(all="ignore"):
        for node in order:
            if node not in values:
                result = np.asarray(_compute(node, [values[arg] for arg in node.args]))
                values[node] = result.astype(_TYPES[node.dtype], copy=False)
    return bool(functools.reduce(np.logical_and, (values[each] for each in conditions)).any())


def _symbols(term: Expr) -> frozenset[Expr]:
    if "symbols" not in term.memo:
        term.memo["symbols"] = frozenset(symbols(term))
    found: frozenset[Expr] = term.memo["symbols"]
    return found


def _landmarks(order: Sequence[Expr]) -> tuple[int, ...]:
    """The numbers written in the expressions, and their neighbours: where a comparison is likely to turn."""
    written = {1}
    for node in order:
        if node.op == "poly":
            written.update(coefficient for coefficient, _ in node.value)
        elif node.op == "const" and node.dtype == "index":
            written.add(node.value)
    return tuple(sorted({abs(number) + step for number in written if abs(number) < 2**31 for step in (-1, 0, 1, 2)}))


@functools.lru_cache(maxsize=32)  # drawing takes longer than the rest of a search
def _trials(ranges: tuple[tuple[str, int | None, int | None], ...], landmarks: tuple[int, ...]) -> list[Array]:
    """Each symbol's value in each trial, by its type and bounds. A lone one takes every value up to `_TRIALS`."""
    random = np.random.default_rng(0)
    values: list[Array] = []
    earlier = np.ones(_TRIALS, np.int64)
    for dtype, low, high in ranges:
        kinds = [
            (low or 0) + random.integers(0, 4, _TRIALS),
            np.ones(_TRIALS, np.int64),
            random.choice(landmarks, _TRIALS),
            np.exp2(random.uniform(0, 12, _TRIALS)).astype(np.int64),
            earlier,  # sizes often have to be equal
        ]
        drawn = earlier = np.choose(random.integers(0, len(kinds), _TRIALS), kinds)
        if low is None:
            drawn = np.where(random.random(_TRIALS) < 0.2, -drawn, drawn)
        if len(ranges) == 1:
            drawn = np.concatenate([drawn, (low or 0) + np.arange(_TRIALS)])
        if dtype == "float32":
            drawn = drawn / random.choice([1, 1, 2, 16], len(drawn))
        inside = drawn if low is None and high is None else np.clip(drawn, low, high)
        values.append(inside.astype(_TYPES[dtype]))
    return values


def _compute(node: Expr, operands: Sequence[Array]) -> Any:
    if node.op == "const":
        return node.number
    if node.op == "cast":
        return operands[0]
    if node.op == "poly":
        return sum(functools.reduce(np.multiply, (operands[i] for i in at), np.int64(c)) for c, at in node.value)
    return _FUNCTIONS[node.op](*operands)
