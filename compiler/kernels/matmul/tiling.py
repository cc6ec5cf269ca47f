"""How a product is cut among workgroups and threads, and the dispatches that follow from that."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...ir import expr
from ...ir.expr import Term
from ...target import DEFAULT, Target
from ..codegen.shader import render
from ..family import Plan
from .product import Product, in_runs

VECTOR_BYTES = 16
_JOIN_THREADS = 128


class Tiling(NamedTuple):
    """The fields are the knobs. A workgroup owns a tile of the result and, with `splits`, a part of k."""

    threads_m: int
    threads_n: int
    slices: int  # sets of threads_m x threads_n threads, which share out k and add up their sums at the end
    thread_m: int  # the rows and columns that one thread sums
    thread_n: int
    thread_k: int  # how far one thread goes along k in a step
    splits: int = 1  # workgroups that share out k; a second dispatch adds up their sums
    buffers: int = 0  # copies of a step's operands in workgroup memory; with none, threads read them directly
    prefetch: int = 0  # with no buffers: whether the next step's operands are asked for before the loop turns

    @property
    def threads(self) -> int:
        return self.threads_m * self.threads_n * self.slices

    @property
    def tile_m(self) -> int:
        return self.threads_m * self.thread_m

    @property
    def tile_n(self) -> int:
        return self.threads_n * self.thread_n

    @property
    def tile_k(self) -> int:
        return self.slices * self.thread_k

    @property
    def sums(self) -> int:
        """The vectors that one thread accumulates."""
        return self.thread_m * self.thread_n // 4

    @property
    def slots(self) -> tuple[int, int]:
        """The vectors that each thread has room for in a buffer of a, and of b."""
        a = -(self.thread_m * self.thread_k // 4 // -self.threads_n)
        b = -(self.thread_n * self.thread_k // 4 // -self.threads_m)
        # The larger also serves to add up slices, and grows into spare memory until all threads can take part.
        spare = self._room // self.buffers - a - b
        more = max(min(-(min(self.sums, self.slices) // -self.buffers) - max(a, b), spare), 0)
        return (a + more, b) if a >= b else (a, b + more)

    @property
    def round_sums(self) -> int:
        """How many of its sums each thread passes through workgroup memory at once, when slices are added up."""
        room = self.buffers * max(self.slots) if self.buffers else max(self._room, 1)
        return min(self.sums, 1 << room.bit_length() >> 1)  # a power of two keeps each thread to one column

    @property
    def teams(self) -> int:
        """Very many slices are added up in two stages."""
        return min(8, self.slices // (1 << (self.round_sums - 1).bit_length())) if self.slices >= 32 else 1

    @property
    def workgroup_bytes(self) -> int:
        slots = self.buffers * sum(self.slots) if self.buffers else self.round_sums * (self.slices > 1)
        return slots * self.threads * VECTOR_BYTES

    @property
    def _room(self) -> int:
        return DEFAULT.workgroup_bytes // VECTOR_BYTES // self.threads

    def refusals(self, target: Target) -> Iterator[str]:
        if self.threads > target.threads:
            yield f"it needs {self.threads} threads in a workgroup; the target has {target.threads}"
        if self.workgroup_bytes > target.workgroup_bytes:
            yield f"it needs {self.workgroup_bytes} B of workgroup memory; the target has {target.workgroup_bytes} B"


def plan_product(product: Product, tiling: Tiling, target: Target) -> Plan:
    batches, m, n, k = product.shape
    tiles_m, tiles_n = expr.ceil_div(m, tiling.tile_m), expr.ceil_div(n, tiling.tile_n)
    n4 = expr.ceil_div(n, 4)
    vectors = batches * m * n4
    splits: Term = 1
    if tiling.splits > 1:  # fewer at sizes where the partial sums would outgrow a binding
        splits = expr.clamp(target.binding_bytes // VECTOR_BYTES // expr.maximum(vectors, 1), 1, tiling.splits)
    steps = expr.ceil_div(k, tiling.tile_k)
    workgroups = splits * batches * tiles_m * tiles_n
    values = {
        "t": tiling, "row_run": 1 if product.a_along_k else 4, "product": product,
        "batches": batches, "m": m, "n": n, "k": k, "n4": n4, "vectors": vectors,
        "tiles_m": tiles_m, "tiles_n": tiles_n, "splits": splits, "workgroups": workgroups, "steps": steps,
        "steps_per_split": expr.ceil_div(steps, splits), "ceil_div": expr.ceil_div, "at_least_one": _at_least_one,
    }  # fmt: skip
    if tiling.buffers:
        multiply = render("matmul/tiled.wgsl", product.kernel, workgroups, **values)
    else:
        longest = {"a": 4, "b": math.gcd(tiling.thread_k, 32) if product.b_bits < 32 else 4}
        runs = {name: next(each for each in (most, 4, 1) if k % each == 0) for name, most in longest.items()}
        multiply = render(
            "matmul/direct.wgsl", in_runs(product.kernel, *runs.values()), workgroups, runs=runs, **values
        )
    if tiling.splits == 1:
        return Plan((multiply,))
    joiners = expr.ceil_div(vectors, _JOIN_THREADS)
    join = render("matmul/join_splits.wgsl", product.kernel, joiners, threads=_JOIN_THREADS, **values)
    return Plan((multiply, join), scratch={"partial": splits * vectors * 4})


def _at_least_one(size: Term) -> Term:
    """WGSL refuses a constant division by zero or a negative constant, even in a shader that never runs."""
    return max(size, 1) if isinstance(size, int) else size
