"""Where the tokens of sequences of unequal length lie in GroupQueryAttention's cache, and which keys each one sees.

The operator keeps each sequence at the start of its row, so a step writes to another column in every row. Under
`import --state` nobody sees the cache, and a step must only append. There the padding of the first prompt stays where
it is, as a hole between each sequence's prompt and its later tokens.
"""

from __future__ import annotations

from dataclasses import dataclass

from ....ir import expr
from ....ir.expr import Term
from ....ir.graph import PROMPT_LENGTH, TRAILING_PADDING
from ....ir.indexing import Lambda
from ...builder import Builder, Value

# For each token: its position, negative for padding on the left; its row in the rotary tables; and the first and last
# column that it sees.
POSITION, ANGLE, FIRST_SEEN, LAST_SEEN = range(4)

_KEEPS_COUNT = ("astype", "add", "subtract", "reshape", "identity")
_BAD_LENGTH = "seqlens_k, the length of each sequence less one, does not fit the cache and the new tokens"
_BAD_TOTAL = "the total length is not that of the cache and the new tokens; reset the model to start anew"
_BAD_MASK = "the mask may pad only a first prompt, each sequence on one side, and with an attention_bias on the right"


@dataclass(frozen=True)
class Step:
    """One run of a decoder, which all its layers have in common."""

    last_positions: Value
    total_length: Value
    batch: Term
    queries: Term
    room: Term  # the columns that the cache had before
    keys: Term  # the columns that can be seen now
    appends: bool  # whether the cache has the layout of `import --state`
    counts: Value | None = None  # of the new tokens that are not padding
    has_bias: bool = False

    @property
    def is_first(self) -> Term:
        return self.counts is None and expr.eq(self.keys, self.queries)

    @property
    def hole_end(self) -> Term:
        """The columns from here on are hidden by causality alone."""
        return expr.select(self.is_first, self.keys, PROMPT_LENGTH) if self.appends else self.keys


def token_places(g: Builder, step: Step, window: int, causal: int, angles: Term | None, ids: Value | None) -> Value:
    """[batch, queries, 4], made once for all layers. `angles` is the number of rows in the rotary tables."""
    operands = [getattr(each, "name", each) for each in (*vars(step).values(), ids)]
    key = f"places of {(*operands, window, causal, angles)}"
    if key in g.scope.on_gpu:
        return g.values[g.scope.on_gpu[key].name]
    rows = _Rows(g, step)

    def angle(n: Term, i: Term) -> Term:
        if angles is None:
            return 0
        row = expr.maximum(rows.start(n) + i, 0)
        if ids is not None:  # of a first prompt, the operator reads only the first
            row = expr.select(step.is_first, _index(ids[0, -rows.start(0)]) + row, _index(ids[n, i]))
        return g.position(
            expr.select(i < rows.end(n), row, expr.minimum(row, angles - 1)), angles, "a position", wraps=False
        )

    def element(n: Term, i: Term, field: Term) -> Term:
        position, last = rows.start(n) + i, rows.length(n) - 1
        latest = expr.clamp(position, 0, last) if causal else last
        earliest = 0 if window < 0 else expr.maximum(latest - window + 1, 0)
        if step.appends:
            gap = expr.select(step.is_first, 0, step.keys - rows.length(n))
            hole = step.hole_end - gap
            earliest = expr.select(earliest < hole, earliest, earliest + gap)
            latest = expr.minimum(latest, hole - 1)
        chosen: Term = latest
        for number, value in ((POSITION, position), (ANGLE, angle(n, i)), (FIRST_SEEN, earliest)):
            chosen = expr.select(expr.eq(field, number), value, chosen)
        return rows.checked(chosen, n, i)

    places = g.emit_map("map", g.inline(Lambda.over((step.batch, step.queries, 4), element)), "int32")
    g.emit_map(TRAILING_PADDING, g.inline(Lambda.over([step.batch], lambda n: step.queries - rows.end(n))), "int32")
    g.scope.on_gpu[key] = g.tensor(places)
    return places


class _Rows:
    """What the lengths, and the mask that they were counted from, say about each sequence."""

    def __init__(self, g: Builder, step: Step) -> None:
        self.step = step
        self.last_positions = g.reshape(step.last_positions, [step.batch])
        self.counts = None if step.counts is None else g.reshape(step.counts, [step.batch])
        self.mask = counted_mask(g, step.last_positions) if step.counts is None else None
        # A total that the host has not checked; a mask says as much, and saves computing it.
        is_unchecked = step.appends and self.mask is None and g.terms(step.total_length) is None
        self.total = g.reshape(step.total_length, ()) if is_unchecked else None

    def length(self, n: Term) -> Term:
        return _index(self.last_positions[n]) + 1

    def start(self, n: Term) -> Term:
        """The position of the first new token."""
        step = self.step
        if self.counts is not None:
            return self.length(n) - _index(self.counts[n])
        ends_in_padding = step.is_first & self._is_marked(n, 0)
        return expr.select(ends_in_padding, 0, self.length(n) - step.queries)

    def end(self, n: Term) -> Term:
        """The new tokens from this one on are padding."""
        return self.length(n) - self.start(n)

    def _is_marked(self, n: Term, column: Term) -> Term:
        if self.mask is None:
            return True
        return expr.select(column < self.mask.shape[1], expr.cast(self.mask[n, column], "bool"), False)

    def checked(self, value: Term, n: Term, i: Term) -> Term:
        step, start, length = self.step, self.start(n), self.length(n)
        least = step.keys - PROMPT_LENGTH - step.queries + 1 if step.appends else 0
        fits_cache = (start >= least) & (start <= step.room) & (self.end(n) >= 0) & (self.end(n) <= step.queries)
        value = expr.checked(value, (length > 0) & (length <= step.keys) & (step.is_first | fits_cache), _BAD_LENGTH)
        if self.total is not None:
            value = expr.checked(value, expr.eq(_index(self.total[()]), step.keys), _BAD_TOTAL)
        if self.mask is None:
            return value
        is_aligned = expr.eq(self.mask.shape[1], step.room + step.queries)
        if step.appends:
            value = expr.checked(value, is_aligned | expr.eq(length, step.keys), _BAD_TOTAL)
        is_token = (start + i >= 0) & (i < self.end(n))
        in_prompt = expr.eq(self._is_marked(n, i), is_token) & ((start >= 0) | (not step.has_bias))
        later = expr.select(is_aligned & (step.queries > 1), self._is_marked(n, step.room + i), True)
        return expr.checked(value, expr.select(step.is_first, in_prompt, later), _BAD_MASK)


def counted_mask(g: Builder, last_positions: Value) -> Value | None:
    """The matrix whose rows were summed to give the lengths. Only it can tell on which side a prompt is padded."""

    def before(name: str, ops: tuple[str, ...]) -> str:
        while (node := g.producers.get(name)) is not None and node.op in ops:
            operands = [each.name for each in node.inputs if each.recipe is None]
            if len(operands) != 1:
                break
            name = operands[0]
        return name

    total = g.producers.get(before(last_positions.name, _KEEPS_COUNT))
    if total is None or total.op != "sum" or total.attrs["axes"] != (1,) or len(total.inputs[0].shape) != 2:
        return None
    return g.values[before(total.inputs[0].name, ("astype",))]


def _index(element: Term) -> Term:
    return expr.cast(element, "index")
