"""Gives shaders that differ only in their sizes one text, in which those sizes are uniforms.

A visitor waits tens of milliseconds for even the smallest shader, and a network has the same kernel at many sizes.
"""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable

from ..kernels.codegen.resources import with_more_uniforms
from ..kernels.family import Dispatch, Variant, Variants

_NUMBER = re.compile(r"(?<![\w.])(\d{1,9})u\b")
_COMMENT_LINE = re.compile(r"^ *//.*\n", re.MULTILINE)  # they name sizes too

_Shared = tuple[str, tuple[int, ...]]  # the common text, and one shader's values for its new uniforms


def share_shaders(variants: Variants) -> Variants:
    plans = [variant.plan for choices in variants for variant in choices]
    shared = _shared_texts(each for plan in plans for each in (*plan.setup, *plan.dispatches) if each.may_share)

    def replaced(dispatches: tuple[Dispatch, ...]) -> tuple[Dispatch, ...]:
        return tuple(
            dataclasses.replace(each, source=found[0], uniforms=each.uniforms + found[1])
            if (found := shared.get(each.source))
            else each
            for each in dispatches
        )

    def with_shared(variant: Variant) -> Variant:
        plan = variant.plan
        plan = dataclasses.replace(plan, setup=replaced(plan.setup), dispatches=replaced(plan.dispatches))
        return dataclasses.replace(variant, plan=plan)

    return [tuple(map(with_shared, choices)) for choices in variants]


def _shared_texts(dispatches: Iterable[Dispatch]) -> dict[str, _Shared]:
    """By each shader's own text, for those that have a like."""
    alike: dict[tuple[tuple[str, ...], int, int], dict[str, list[int]]] = defaultdict(dict)
    for dispatch in dispatches:
        pieces = _NUMBER.split(_COMMENT_LINE.sub("", dispatch.source))
        key = tuple(pieces[::2]), len(dispatch.bindings), len(dispatch.uniforms)
        alike[key][dispatch.source] = list(map(int, pieces[1::2]))

    shared: dict[str, _Shared] = {}
    for (texts, bindings, uniforms), members in alike.items():
        columns = list(zip(*members.values(), strict=True))  # the numbers at each place in the text
        fields = {column: f"n{i}" for i, column in enumerate(dict.fromkeys(c for c in columns if len(set(c)) > 1))}
        if fields:
            numbers = [f"sizes.{fields[column]}" if column in fields else f"{column[0]}u" for column in columns]
            text = "".join(part + number for part, number in zip(texts, [*numbers, ""], strict=True))
            text = with_more_uniforms(text, list(fields.values()), bindings, has_uniforms=uniforms > 0)
            shared |= {source: (text, tuple(column[i] for column in fields)) for i, source in enumerate(members)}
    return shared
