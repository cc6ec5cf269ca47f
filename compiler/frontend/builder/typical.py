"""The sizes to plan and tune at where the user names none: a guess from each name and place, then made valid."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence

from ...ir import expr
from ...ir.evaluate import evaluate
from ...ir.expr import Expr, Term
from ...ir.namesakes import stated_name
from ...ir.rewrite import nodes, symbols
from .core import Builder
from .value import Value

BATCH, CHANNELS, PICTURE_SIDE, LENGTH = 1, 3, 224, 128
_INPUT_ELEMENTS = 2**22  # guesses shrink until each input has no more
_LARGEST = 2**20
_REPAIRS = 32


def typical_sizes(g: Builder, inputs: Sequence[Value]) -> dict[str, int]:
    guesses: dict[Expr, int] = {}
    by_stated_name: dict[str, int] = {}
    has_cache = any("past" in (value.input_name or "") for value in inputs)
    for value in inputs:
        for axis, size in enumerate(value.shape):
            if isinstance(size, Expr) and size.op == "symbol":
                guess = _guess(size.name, axis, value, has_cache)
                guess = guess if guess == 2 * LENGTH else by_stated_name.setdefault(stated_name(size.name), guess)
                guesses.setdefault(size, _within(size, guess))
    for value in inputs:
        own = symbols(*value.shape)
        while own and evaluate(value.size, _by_name(guesses)) > _INPUT_ELEMENTS:
            largest = max(own, key=guesses.__getitem__)
            guesses[largest] = _within(largest, guesses[largest] // 2)
            own = [each for each in own if guesses[each] > max(each.value[1], 1)]
    conditions = [each for each in dict.fromkeys([*g.main_scope.required, *g.preferred]) if isinstance(each, Expr)]
    _repair(guesses, [each for each in conditions if guesses.keys() >= set(symbols(each))])
    sizes = _by_name({symbol: size for symbol, size in guesses.items() if not _follows_namesake(symbol, guesses)})
    for name, hint in g.symbol_hints.items():
        sizes[name] = int(evaluate(expr.cast(hint, "index"), sizes, default=1))
    return sizes


def _follows_namesake(symbol: Expr, guesses: dict[Expr, int]) -> bool:
    """Whether it takes each likely size that the first dimension of its name does, and so needs no entry of its own."""
    first = next((each for each in guesses if each.name == stated_name(symbol.name)), symbol)
    is_as_wide = all(_within(symbol, size) == size for size in (_within(first, 1), _within(first, _LARGEST)))
    return first is not symbol and is_as_wide and guesses[first] == guesses[symbol]


def _guess(name: str, axis: int, value: Value, has_cache: bool) -> int:
    words = f"{name} {value.input_name}".lower()
    if "batch" in name.lower() or (axis == 0 and value.rank > 1):
        return BATCH
    if has_cache and "mask" in words and "encoder" not in words and axis == value.rank - 1:
        return 2 * LENGTH  # the cached tokens and the new ones
    if value.rank != 4 or any(word in words for word in ("seq", "past", "len")):
        return LENGTH
    channels_last = value.shape[3] == CHANNELS
    return CHANNELS if axis == 1 and not channels_last else PICTURE_SIDE


def _within(symbol: Expr, size: int) -> int:
    _, low, high = symbol.value
    return int(min(max(size, low), math.inf if high is None else high))


def _by_name(guesses: dict[Expr, int]) -> dict[str, int]:
    return {symbol.name: size for symbol, size in guesses.items()}


def _repair(guesses: dict[Expr, int], conditions: Sequence[Expr]) -> None:
    """Change one size at a time, for as long as that leaves fewer conditions failing."""

    def failing(trial: dict[Expr, int], among: Sequence[Expr]) -> list[Expr]:
        return [each for each in among if not evaluate(each, _by_name(trial))]

    def improvements(failed: list[Expr]) -> Iterator[dict[Expr, int]]:
        for condition in failed[:4]:
            for symbol in reversed([each for each in guesses if each in symbols(condition)]):
                for size in _candidates(condition, symbol, guesses):
                    trial = {**guesses, symbol: _within(symbol, size)}
                    if not failing(trial, [condition]) and len(failing(trial, conditions)) < len(failed):
                        yield trial

    for _ in range(_REPAIRS):
        if (better := next(improvements(failing(guesses, conditions)), None)) is None:
            return
        guesses.update(better)


def _candidates(condition: Expr, symbol: Expr, guesses: dict[Expr, int]) -> Iterator[int]:
    """Where each comparison's sides cross, supposing that they do so once; then sizes near the guess."""
    for node in nodes(condition):
        if node.op in ("eq", "lt") and node.args[0].dtype == "index":
            yield from _crossing(node.args[0] - node.args[1], symbol, _by_name(guesses))
    yield from range(guesses[symbol] + 1, guesses[symbol] + 65)


def _crossing(gap: Term, symbol: Expr, sizes: dict[str, int]) -> list[int]:
    def at(size: int) -> int:
        return evaluate(gap, sizes | {symbol.name: size})

    sign = 1 if at(_LARGEST) > at(1) else -1
    past = bisect.bisect_right(range(_LARGEST), 0, key=lambda size: sign * at(size))
    return [size for size in (past - 1, past, past - 2) if size > 0] if past < _LARGEST else []
