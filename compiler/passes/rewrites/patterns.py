"""Norms and GELU, where a model spells them out."""

from __future__ import annotations

import math
from typing import Any

from ...ir import expr
from ...ir.expr import Term
from ...ir.graph import Node, Tensor
from ...ir.program import NearMiss
from .editing import Editor, near_miss, scalar


def recognize_norm(editor: Editor, node: Node) -> Tensor | NearMiss | None:
    """`d / sqrt(mean(d * d) + epsilon)` over trailing axes, where d is x, or x less its mean."""
    for d, radicand in _divided_by_root(editor, node):
        variance, epsilon = editor.with_scalar(radicand, "add") or (radicand, 0.0)
        addition = editor.producer(variance, "add")
        means = [editor.producer(each, "mean") for each in (addition.inputs if addition else [variance])]
        average = next(filter(None, means), None)
        if average is None or (squared := _base_of_square(editor, average.inputs[0])) is None:
            continue
        if addition is not None:
            return near_miss("norm", addition, "adds an epsilon that is not one constant number")
        if _uncast(editor, squared) != _uncast(editor, d):
            return near_miss("norm", node, "divides another tensor than the one whose squares are averaged")
        if (mean := _trailing_mean(editor, variance)) is None:
            return near_miss("norm", average, "is not over the last axes, or does not keep them")
        axis = mean[1]
        if (difference := editor.producer(_uncast(editor, d), "subtract")) is not None:
            x, center = difference.inputs
            if _trailing_mean(editor, center) == (x, axis):
                return editor.add("layer_norm", [x], x.shape, axis=axis, epsilon=epsilon)
        return editor.add("rms_norm", [d], d.shape, axis=axis, epsilon=epsilon)
    return None


def _divided_by_root(editor: Editor, node: Node) -> list[tuple[Tensor, Tensor]]:
    """Each way to read the node as `d / sqrt(v)`."""
    found = []
    if "float" not in node.output.dtype:
        return []
    if node.op == "divide" and (radicand := _radicand(editor, node.inputs[1])):
        found.append((node.inputs[0], radicand))
    for d, factor in (node.inputs, node.inputs[::-1]) if node.op == "multiply" else ():
        inverse = editor.producer(factor, "divide")
        if inverse and scalar(inverse.inputs[0]) == 1 and (radicand := _radicand(editor, inverse.inputs[1])):
            found.append((d, radicand))
        elif root := editor.producer(factor, "rsqrt"):
            found.append((d, root.inputs[0]))
        elif (power := editor.with_scalar(factor, "power")) and power[1] == -0.5:
            found.append((d, power[0]))
    return [(d, radicand) for d, radicand in found if d.shape == node.output.shape]


def _radicand(editor: Editor, tensor: Tensor) -> Tensor | None:
    root = editor.producer(tensor, "sqrt")
    return root.inputs[0] if root else None


def _base_of_square(editor: Editor, tensor: Tensor) -> Tensor | None:
    if (power := editor.with_scalar(tensor, "power")) and power[1] == 2:
        return power[0]
    product = editor.producer(tensor, "multiply", "square")
    return product.inputs[0] if product and product.inputs[0] == product.inputs[-1] else None


def _uncast(editor: Editor, tensor: Tensor) -> Tensor:
    """The tensor before any cast that only widens a float."""
    while tensor.dtype in ("float32", "float64") and (cast := editor.producer(tensor, "astype")):
        if not cast.inputs or "float" not in cast.inputs[0].dtype:
            break
        tensor = cast.inputs[0]
    return tensor


def _trailing_mean(editor: Editor, tensor: Tensor) -> tuple[Tensor, int] | None:
    """`(x, axis)` if `tensor` is the mean of x over `axis` and all after it, with those axes kept."""
    mean = editor.producer(tensor, "mean")
    if mean is None or not mean.attrs["keepdims"] or not mean.attrs["axes"]:
        return None
    axes: Any = mean.attrs["axes"]
    x = mean.inputs[0]
    return (x, min(axes)) if sorted(axes) == list(range(min(axes), len(x.shape))) else None


def recognize_group_norm(editor: Editor, node: Node) -> Tensor | NearMiss | None:
    """An instance norm between two reshapes, as torch writes GroupNorm. Seeing the channels keeps their layout."""
    if node.op != "reshape":
        return None
    inner = node.inputs[0]
    for op, neutral in (("add", 0), ("multiply", 1)):
        if (found := editor.with_scalar(inner, op)) and found[1] == neutral:
            inner = found[0]
    norm = editor.producer(inner, "group_norm")
    grouping = editor.producer(norm.inputs[0], "reshape") if norm else None
    if norm is None or grouping is None:
        return None
    x, groups = grouping.inputs[0], inner.shape[1]
    if x.shape != node.output.shape or len(x.shape) <= 2 or x.shape[0] != inner.shape[0]:
        return near_miss("group norm", node, "does not restore a shape of [batch, channels, ...] with the same batch")
    if groups != norm.attrs["groups"] or not isinstance(x.shape[1], int) or x.shape[1] % groups != 0:
        return near_miss("group norm", grouping, "does not make groups of a fixed number of whole channels")
    return editor.add("group_norm", [x], x.shape, **norm.attrs)


def recognize_gelu(editor: Editor, node: Node) -> Tensor | NearMiss | None:
    """The product, in any order, of x, one half, and `1 + erf(x / sqrt(2))`."""
    for inner, outer in (node.inputs, node.inputs[::-1]) if node.op == "multiply" else ():
        product = editor.producer(inner, "multiply")
        factors = [outer, *product.inputs] if product else []
        for x, scale, scaling in filter(None, (_gated(editor, gate) for gate in factors)):
            if x not in factors or x.shape != node.output.shape:
                continue
            if not math.isclose(scale, math.sqrt(0.5), rel_tol=1e-7):
                return near_miss("GELU", scaling, f"scales by {scale:.8g}, which is not 1 / sqrt(2)")
            if 0.5 not in map(scalar, factors):
                return near_miss("GELU", node, "has no constant factor of one half")
            return editor.compute("gelu", [x], node.output, lambda *index, x=x: _gelu(x.at(*index)))
    return None


def _gated(editor: Editor, gate: Tensor) -> tuple[Tensor, float, Node] | None:
    """`(x, c)` if `gate` is `1 + erf(x * c)`, and the node that scales."""
    shifted = editor.with_scalar(gate, "add")
    erf = editor.producer(shifted[0], "erf") if shifted and shifted[1] == 1 else None
    scaling = editor.producer(erf.inputs[0], "divide", "multiply") if erf else None
    scaled = editor.with_scalar(scaling.output, scaling.op) if scaling else None
    if scaling is None or scaled is None or scaled[1] == 0:
        return None
    return scaled[0], scaled[1] if scaling.op == "multiply" else 1 / scaled[1], scaling


def _gelu(x: expr.Expr) -> Term:
    return expr.apply("mul", x * 0.5, expr.apply("add", expr.apply("erf", x * math.sqrt(0.5)), 1.0))
