"""The table of ONNX converters.

A converter is `def f(g, x, bias=None, *, alpha=1.0)`: the builder, the node's inputs (None where one is left out), and
its attributes as keywords. An attribute that the signature lacks is refused. Strings arrive as `str`, lists as tuples,
tensors as values and graphs as `Subgraph`s. It returns a value or a tuple of values, with None for an output that
`g.wants` does not; or `NotImplemented`, to leave this node to the operator's ONNX function body.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from . import ops

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    since: int
    signature: inspect.Signature

    def takes(self, attribute: str) -> bool:
        parameters = self.signature.parameters
        named = attribute in parameters and parameters[attribute].kind is inspect.Parameter.KEYWORD_ONLY
        return named or any(each.kind is inspect.Parameter.VAR_KEYWORD for each in parameters.values())


_converters: dict[tuple[str, str], dict[int, Converter]] = {}


def converts(op: str, *, since: int = 1, domain: str = "") -> Callable[[FunctionT], FunctionT]:
    """Register a converter for `op`, from opset `since` up to the next converter's."""

    def register(function: FunctionT) -> FunctionT:
        versions = _converters.setdefault((domain, op), {})
        if since in versions:
            raise ValueError(f"{op} has two converters since opset {since}")
        versions[since] = Converter(function, since, inspect.signature(function))
        return function

    return register


converts_microsoft = functools.partial(converts, domain="com.microsoft")
converts_ml = functools.partial(converts, domain="ai.onnx.ml")


@functools.cache
def converters() -> dict[tuple[str, str], dict[int, Converter]]:
    """(domain, operator) -> first opset -> converter."""
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")
    return _converters


def find_converter(domain: str, op: str, opset: int) -> Converter | None:
    versions = converters().get((domain, op), {})
    return versions.get(max((since for since in versions if since <= opset), default=-1))
