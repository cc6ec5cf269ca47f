"""From nodes to statements: the operators that have kernel kinds of their own, and the computations of all others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from webgpu_compile.runtime.errors import ModelError

from ...ir import expr
from ...ir.bounds import is_nonnegative
from ...ir.expr import Term
from ...ir.graph import Node
from ...ir.indexing import Lambda, broadcast_index, reshape_index, unflatten
from ...ir.program import Attribute
from ..compilation import Compilation
from ..statements import Statement, Statements
from .convolutions import lower_conv, lower_conv_transpose


def _matmul(into: Statements, node: Node) -> None:
    a, b = node.inputs
    left = a.shape if len(a.shape) > 1 else (1, *a.shape)
    right = b.shape if len(b.shape) > 1 else (*b.shape, 1)
    depth, columns = left[-1], right[-1]
    batches, rows = node.output.shape[: max(len(left), len(right)) - 2], left[-2:-1]
    if expr.product(right[:-2]) == 1:  # one matrix for every batch: the batches are more rows
        batches, rows = (), left[:-1]

    def read_a(batch: Term, m: Term, k: Term) -> Term:
        leading = broadcast_index(unflatten(batch, batches), left[:-2]) if batches else ()
        return a.at(*reshape_index((*leading, *unflatten(m, rows), k), left, a.shape))

    def read_b(batch: Term, k: Term, n: Term) -> Term:
        leading = broadcast_index(unflatten(batch, batches), right[:-2]) if batches else (0,) * len(right[:-2])
        return b.at(*reshape_index((*leading, k, n), right, b.shape))

    count, height = expr.product(batches), expr.product(rows)
    reads = {
        "a": Lambda.over({"batch": count, "m": height, "k": depth}, read_a),
        "b": Lambda.over({"batch": count, "k": depth, "n": columns}, read_b),
    }
    into.reshape(into.operator("matmul", reads, (count, height, columns), {}, repeated=("a", "b")), node.output)


def _softmax(into: Statements, node: Node, *, axis: int) -> None:
    (x,) = node.inputs
    others = x.shape[:axis] + x.shape[axis + 1 :]

    def read(row: Term, k: Term) -> Term:
        index = unflatten(row, others)
        return x.at(*index[:axis], k, *index[axis:])

    rows = Lambda.over({"row": expr.product(others), "k": x.shape[axis]}, read)
    out = into.operator("softmax", {"x": rows}, rows.shape, {"log": node.op == "log_softmax"})
    last = len(others)
    into.permute(
        into.reshape(out, into.tensor((*others, x.shape[axis]))), [*range(axis), last, *range(axis, last)], node.output
    )


def _norm(into: Statements, node: Node, *, axis: int, epsilon: float) -> None:
    (x,) = node.inputs
    outer, inner = x.shape[:axis], x.shape[axis:]
    extents = {"row": expr.product(outer), "k": expr.product(inner)}
    rows = Lambda.over(extents, lambda row, k: x.at(*unflatten(row, outer), *unflatten(k, inner)))
    attrs: dict[str, Attribute] = {"epsilon": epsilon, "centered": node.op == "layer_norm"}
    into.reshape(into.operator("norm", {"x": rows}, rows.shape, attrs), node.output)


def _group_norm(into: Statements, node: Node, *, groups: int, epsilon: float) -> None:
    (x,) = node.inputs
    batch, channels, *space = x.shape
    extents = {"n": batch, "position": expr.product(space), "c": channels}
    read = Lambda.over(extents, lambda n, position, c: x.at(n, c, *unflatten(position, space)))
    moments = into.operator("moments", {"x": read}, (batch, groups, 2), {"groups": groups, "epsilon": epsilon})

    def normalized(n: Term, c: Term, *position: Term) -> Term:
        group = c // (channels // groups)
        return (x.at(n, c, *position) - moments.at(n, group, 0)) * moments.at(n, group, 1)

    into.map(node.output, normalized)


def _attention(into: Statements, node: Node, **attrs: Any) -> None:
    q, k, v, *bias = node.inputs
    batch, heads, queries, _ = q.shape
    reads = {
        name: Lambda.over(dict(zip(("batch", "head", row, "d"), each.shape, strict=True)), each.at)
        for name, row, each in (("q", "query", q), ("k", "key", k), ("v", "key", v))
    }
    if bias:
        extents = {"batch": batch, "head": heads, "query": queries, "key": k.shape[2]}
        reads["bias"] = Lambda.over(extents, lambda *index: bias[0].at(*broadcast_index(index, bias[0].shape)))
    given = {name: value for name, value in attrs.items() if value is not None}
    settings = {"softcap": 0.0, "zero_masked_rows": False, **given}
    out = into.operator("attention", reads, (batch, queries, heads, v.shape[3]), settings, repeated=("k", "v"))
    keys, mixed = k.shape[2], out
    if not settings["zero_masked_rows"] and not is_nonnegative(keys - 1) and not is_nonnegative(keys - queries):
        # A sum over no keys is zero, where the kernels would divide it by zero.
        out = into.map(into.tensor(out.shape), lambda *index: expr.select(keys > 0, mixed.at(*index), 0.0))
    into.permute(out, (0, 2, 1, 3), node.output)


LOWERINGS: dict[str, Callable[..., None]] = {
    "reshape": lambda into, node: into.reshape(node.inputs[0], node.output),
    "permute_dims": lambda into, node, axes: into.permute(node.inputs[0], axes, node.output),
    "matmul": _matmul,
    "conv": lower_conv,
    "conv_transpose": lower_conv_transpose,
    "softmax": _softmax,
    "log_softmax": _softmax,
    "layer_norm": _norm,
    "rms_norm": _norm,
    "group_norm": _group_norm,
    "attention": _attention,
}


def lower_nodes(compilation: Compilation) -> None:
    for region in compilation.graph.regions():
        compilation.statements[region] = [each for node in region.nodes for each in _lower(node, compilation)]


def _lower(node: Node, compilation: Compilation) -> list[Statement]:
    into = Statements(node, compilation.numbers)
    is_view = node.op in ("reshape", "permute_dims")
    if node.op in LOWERINGS and (is_view or "float" in node.output.dtype):
        LOWERINGS[node.op](into, node, **node.attrs)
    elif node.computations is None:
        raise ModelError(f"{node.op} is not supported on {node.output.dtype}", where=node.fault("").where)
    else:
        for computation in node.computations():
            into.add(computation)
    return into.statements


def drop_dead_statements(compilation: Compilation) -> None:
    needed = compilation.exported()
    for region, statements in compilation.statements.items():
        kept = []
        for statement in reversed(statements):
            if any(output.name in needed for output in statement.outputs):
                kept.append(statement)
                needed.update(statement.inputs)
        compilation.statements[region] = kept[::-1]
