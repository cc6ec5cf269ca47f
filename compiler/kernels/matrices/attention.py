"""Attention on matrix units."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from ...ir import expr
from ..attention.base import Attention, Shape
from ..family import Knobs, Plan, Workload
from ..matmul.tiling import VECTOR_BYTES
from ..registry import registered
from . import staging
from .staging import Tile

_KNOBS = {"parts": (1, 2, 4, 8), "own": (1, 2, 4), "tile": (16, 32), "splits": (1, 2, 3, 4, 6, 8, 16)}
_FEWEST_QUERIES = 8
# Fitted to the discrete class, in instructions or cycles.
_A_SCORE, _A_MATRIX, _A_STAGED_VECTOR, _A_TILE, _WAIT = 43.8, 14.1, 56.7, 10.7, 231.0
_START = 64.0  # loading the queries and storing the sums, in keys


def _lengths(work: Workload, side: int) -> tuple[int, int]:
    """Of a key and of a value, padded to whole matrices."""
    depth, channels = (math.ceil(work.shape(hook)[3] / side) * side for hook in "kv")
    return depth, channels


@registered
class InMatrices(Attention):
    name = "attention_in_matrices"
    knobs = {**staging.UNIT_KNOBS, **_KNOBS}

    def declines(self, work: Workload) -> str | None:
        return staging.declines(work.kernel) or super().declines(work)

    def features(self, knobs: Knobs) -> tuple[str, ...]:
        return staging.unit_of(knobs).features

    def settings(self, work: Workload) -> Iterator[Knobs]:
        if work.shape("q")[2] >= _FEWEST_QUERIES:
            for unit, values in itertools.product(work.gpu.matrix_units, itertools.product(*_KNOBS.values())):
                yield unit._asdict() | dict(zip(_KNOBS, values, strict=True))

    @staticmethod
    def _shape(work: Workload, knobs: Knobs) -> Shape:
        unit, tile = staging.unit_of(knobs), knobs["tile"]
        threads, rows = knobs["parts"] * unit.width, knobs["own"] * unit.side
        block, (depth, channels) = knobs["parts"] * rows, _lengths(work, unit.side)
        held = rows * (channels + (depth + tile) * unit.bits / 32) / unit.width
        waiting = tile * (depth + channels) * unit.bits / 32 / threads
        # Workgroup memory holds first the queries; then the rows of scores, the keys and the values.
        key, value = depth // unit.lanes + 1, channels // unit.lanes + 1
        vectors = max(block * key, block * (tile // 4 + 1) + tile * (key + value))
        registers, shared_bytes = int(held + waiting + tile / 2 + 40), VECTOR_BYTES * vectors
        return Shape(threads, block, tile, registers, shared_bytes=shared_bytes, start=_START / tile)

    def refusals(self, work: Workload, knobs: Knobs) -> Iterator[str]:
        shape = self._shape(work, knobs)
        if shape.block > shape.threads:
            yield "it has fewer threads than queries"
        if shape.registers > 240:
            yield "the sums would not fit in registers"
        yield from staging.refusals(staging.unit_of(knobs), shape.threads, shape.shared_bytes // VECTOR_BYTES + 2)
        yield from self._split_refusals(work, knobs["splits"], shape.tile)

    def cost(self, work: Workload, knobs: Knobs) -> float:
        unit, shape = staging.unit_of(knobs), self._shape(work, knobs)
        length = sum(_lengths(work, unit.side))
        matrices = shape.tile * length / unit.side**2 * (1 + knobs["own"])
        staged = shape.tile * length / unit.lanes / shape.threads
        issue = _A_SCORE * shape.tile * shape.block / shape.threads + _A_MATRIX * matrices + _A_STAGED_VECTOR * staged
        return self._microseconds(work, knobs["splits"], shape, issue + _A_TILE, _WAIT)

    def plan(self, work: Workload, knobs: Knobs) -> Plan:
        unit, shape = staging.unit_of(knobs), self._shape(work, knobs)
        depth, channels = _lengths(work, unit.side)
        queries = Tile.of(work.kernel, "q", "d", unit, shape.block, depth, 0)
        keys = Tile.of(work.kernel, "k", "d", unit, shape.tile, depth, shape.block * (shape.tile // 4 + 1))
        values = Tile.of(work.kernel, "v", "d", unit, shape.tile, channels, keys.end)
        return self._plan(
            work, "matrices/attention.wgsl", knobs["splits"], shape, unit=unit, tiles=(queries, keys, values),
            threads=shape.threads, block=shape.block, tile=shape.tile, parts=knobs["parts"], own=knobs["own"],
            vectors=shape.shared_bytes // VECTOR_BYTES, ceil_div=expr.ceil_div,
            watches=staging.must_watch(work.kernel, queries),
        )  # fmt: skip
