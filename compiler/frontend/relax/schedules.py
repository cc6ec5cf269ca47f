"""Limits on TIR that its author has bound to GPU threads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from tvm import tirx

from webgpu_compile.runtime.errors import ModelError

from ...target import Target


def check_schedule(name: str, function: tirx.PrimFunc, target: Target) -> None:
    for kernel in _kernels(function.body):
        threads: dict[str, int] = {}
        shared = 0
        for statement in _statements(kernel):
            tag, extent = _thread_binding(statement)
            if tag.startswith("threadIdx.") and isinstance(extent, tirx.IntImm):
                threads[tag[-1].upper()] = max(threads.get(tag[-1].upper(), 1), extent.value)
            shared += sum(map(_shared_bytes, _allocations(statement)))
        needs = {
            "maxComputeInvocationsPerWorkgroup": (math.prod(threads.values()), "threads in a workgroup"),
            **{
                f"maxComputeWorkgroupSize{axis}": (size, f"threads along {axis.lower()}")
                for axis, size in threads.items()
            },
            "maxComputeWorkgroupStorageSize": (shared, "bytes of workgroup memory"),
        }
        for limit, (needed, what) in needs.items():
            if needed > target.limits[limit]:
                raise ModelError(
                    f"its schedule has {needed} {what}, but the target's {limit} is {target.limits[limit]}",
                    where=f"function {name!r}",
                    remedy="split the work into smaller blocks, or raise the limit with --target",
                )


def _kernels(statement: Any) -> Iterator[Any]:
    """The outermost statements that are bound to threads."""
    if _thread_binding(statement)[0]:
        yield statement
    else:
        for child in _children(statement):
            yield from _kernels(child)


def _statements(statement: Any) -> Iterator[Any]:
    yield statement
    for child in _children(statement):
        yield from _statements(child)


def _children(statement: Any) -> list[Any]:
    parts = [getattr(statement, field, None) for field in ("block", "body", "then_case", "else_case")]
    return [*getattr(statement, "seq", ()), *(part for part in parts if part is not None)]


def _thread_binding(statement: Any) -> tuple[str, Any]:
    if isinstance(statement, tirx.For) and statement.thread_binding is not None:
        return str(statement.thread_binding.thread_tag), statement.extent
    if isinstance(statement, tirx.AttrStmt) and statement.attr_key == "thread_extent":
        return str(statement.node.thread_tag), statement.value
    return "", None


def _allocations(statement: Any) -> list[Any]:
    return [statement.buffer] if isinstance(statement, tirx.AllocBuffer) else [*getattr(statement, "alloc_buffers", ())]


def _shared_bytes(buffer: Any) -> int:
    sizes = [size.value for size in buffer.ty.shape if isinstance(size, tirx.IntImm)]
    shared = str(buffer.ty.storage_scope).startswith("shared")
    return math.prod(sizes) * np.dtype(str(buffer.ty.dtype)).itemsize if shared else 0
