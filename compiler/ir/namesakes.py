"""Dimensions that a model gives one name, though they need not be equal: `length`, `length#2` and so on.

Users see the one name, and a size chosen for it holds for them all.
"""

from __future__ import annotations

from collections.abc import Container

from . import expr
from .expr import Expr, Term
from .rewrite import rewrite


def namesake(name: str, number: int) -> str:
    return name if number == 1 else f"{name}#{number}"


def stated_name(name: str) -> str:
    """The name as the model has it."""
    stated, mark, number = name.rpartition("#")
    return stated if mark and number.isdigit() else name


def as_stated(term: Term, but: Container[str] = ()) -> Term:
    """`term` in the model's own names, except for the dimensions in `but`."""

    def rename(node: Expr) -> Term:
        if node.op != "symbol" or node.name in but:
            return node
        name, low, high = node.value
        return expr.symbol(stated_name(name), low, high, node.dtype)

    return rewrite(term, rule=rename)
