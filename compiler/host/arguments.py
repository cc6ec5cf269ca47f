"""The start of a function: binding its symbols from the arguments, and checking the inputs' shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..ir.describe import describe
from ..ir.expr import Expr, Term
from ..ir.graph import PROMPT_TOKENS
from ..ir.namesakes import as_stated
from ..ir.program import Fault, Function
from .arithmetic import Body, constant, word
from .module import Module

_FROM_INTEGER = {"index": "{}", "bool": "(i64.ne {} (i64.const 0))", "float32": "(f32.convert_i64_s {})"}
_FROM_FLOAT = {
    "index": "(i64.trunc_sat_f64_s {})",
    "bool": "(f64.ne {} (f64.const 0))",
    "float32": "(f32.demote_f64 {})",
}


class _Argument(NamedTuple):
    term: Term
    where: str
    subject: str  # how an error begins, with `{}` for the value given
    remedy: str = ""
    is_float: bool = False


def bind_arguments(module: Module, body: Body, function: Function) -> None:
    arguments = list(_arguments(function))
    module.argument_bytes = max(module.argument_bytes, 8 * len(arguments))
    bound: dict[Expr, _Argument] = {}
    to_check: list[tuple[_Argument, str]] = []
    for position, argument in enumerate(arguments):
        term = argument.term
        dtype = term.dtype if isinstance(term, Expr) else "index"
        if argument.is_float:
            value = _FROM_FLOAT[dtype].format(f"(f64.load {word(8 * position)})")
        else:
            value = _FROM_INTEGER[dtype].format(f"(i64.load {word(8 * position)})")
        if isinstance(term, Expr) and term.op == "symbol" and term not in bound:
            bound[term] = argument
            bind(module, body, term, value, Fault(argument.where, argument.subject, argument.remedy))
        else:
            to_check.append((argument, value))

    for argument, value in to_check:
        needed = body.value(argument.term)
        cause = f"{argument.subject}, but the model needs {{}}"
        if isinstance(argument.term, Expr):
            origin = f", as in {bound[argument.term].where}" if argument.term in bound else ""
            cause += f" ({_size_text(argument.term)}{origin})"
        fail_when(
            module, body, f"(i64.ne {value} {needed})", Fault(argument.where, cause, argument.remedy), [value, needed]
        )


def is_generating(function: Function) -> str:
    """The instruction that says so, before any argument is bound."""
    position = [argument.term for argument in _arguments(function)].index(PROMPT_TOKENS)
    return f"(i64.ne (i64.load {word(8 * position)}) (i64.const 0))"


def bind(module: Module, body: Body, symbol: Expr, value: str, fault: Fault) -> None:
    """Set a symbol from outside the program, checking the bounds that simplification has trusted."""
    body.set(symbol, value)
    _, low, high = symbol.value
    for bound, comparison, phrase in ((low, "lt_s", "at least"), (high, "gt_s", "at most")):
        if bound is not None:
            full = Fault(fault.where, f"{fault.cause}, but the model takes {phrase} {bound}", fault.remedy)
            fail_when(module, body, f"(i64.{comparison} {value} {constant(bound)})", full, [value])


def fail_when(module: Module, body: Body, condition: str, fault: Fault, indices: Sequence[str]) -> None:
    module.value_count = max(module.value_count, len(indices))
    with body.when(condition):
        body.add(*(f"(call $value (f64.convert_i64_s {index}))" for index in indices))
        body.add(f"(call $reject {word(module.fault(fault))})")


def _size_text(size: Term) -> str:
    if not isinstance(size, Expr):
        return str(size)
    return size.name if size.op == "symbol" else describe(size)


def _arguments(function: Function) -> Iterator[_Argument]:
    for item in function.inputs:
        where = f"input {item.name!r}"
        shape = ", ".join(_size_text(as_stated(size, but=function.typical)) for size in item.shape)
        remedy = f"give it the shape [{shape}], or import the model with other sizes"
        for axis, size in enumerate(item.shape):
            yield _Argument(size, where, f"axis {axis} has size {{}}", remedy)
        for position, symbol in enumerate(item.values):
            subject = f"element {position} is {{}}"
            yield _Argument(symbol, where, subject, "give it another value", item.dtype.startswith("float"))
    for state in function.states:
        yield _Argument(state.length, f"cache {state.name!r}", "its length is {}", "reset the model")
