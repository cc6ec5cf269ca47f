"""From hooks over a function's tensors to a program's kernels, parameters and launches."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from ...ir import expr, recipes
from ...ir.expr import Expr, Term
from ...ir.graph import Graph
from ...ir.indexing import Lambda, flatten
from ...ir.program import STORAGE_BITS, Attribute, Fault, Kernel, Launch, Parameter, Storage, Write
from ...ir.recipes import Recipe
from ...ir.rewrite import nodes, rewrite
from ...ir.storage import word_storage
from ...ir.turns import may_be_cut_short
from ...ir.weight_tiles import can_be_tiled, tiled
from ..statements import index_of, replace_loads
from .layout import multiplied_matrices, weight_order


def _storage(recipe: Recipe) -> Storage:
    return next((name for name in STORAGE_BITS if name == recipe.dtype), word_storage(recipe.dtype))


class Assembler:
    def __init__(self, graph: Graph, stored_elsewhere: frozenset[str]) -> None:
        graph_nodes = [node for region in graph.regions() for node in region.nodes]
        known = [*graph.weights.values(), *(each for node in graph_nodes for each in node.inputs)]
        self.kernels: list[Kernel] = []
        self.parameters: dict[str, Parameter] = {}
        self.weights = {each.name: each.recipe for each in known if each.recipe is not None}
        multiplied = multiplied_matrices(graph_nodes)
        self._multiplied = {recipe.digest for recipe in multiplied} | stored_elsewhere
        self._tiled = {each for each, is_whole in multiplied.items() if is_whole}
        self._stored_elsewhere = stored_elsewhere
        self._numbers: dict[object, int] = {}

    def parameter(self, recipe: Recipe, storage: Storage) -> str:
        name = f"w_{recipe.digest[:16]}" + ("" if storage == _storage(recipe) else f"_{storage}")
        self.parameters[name] = Parameter(recipe, storage)
        return name

    def is_oversized(self, tensor: str, limit: int) -> bool:
        recipe = self.weights.get(tensor)
        return recipe is not None and recipe.size * STORAGE_BITS[_storage(recipe)] > 8 * limit

    def bindings(self, terms: Iterable[Term], *, is_watched: bool = False) -> int:
        """How many buffers the terms read, the status word included."""
        terms = list(terms)
        count = len(frozenset().union(*(expr.wrap(term).loads for term in terms)))
        is_watched = is_watched or may_be_cut_short("map", {}, terms)
        return count + 1 if is_watched or any(node.op == "checked" for node in nodes(*terms)) else count

    def launch(
        self,
        kind: str,
        reads: Mapping[str, Lambda],
        writes: Mapping[str, tuple[Write, Storage]],
        attrs: Mapping[str, Attribute],
        sources: Sequence[str],
        own_faults: Sequence[Fault] = (),
    ) -> Launch:
        """Names become local, so that kernels that differ only in their buffers are one kernel."""
        local = {write.buffer: f"out{number}" for number, (write, _) in enumerate(writes.values())}
        buffers = {local[write.buffer]: storage for write, storage in writes.values()}
        faults = list(own_faults)
        layouts: dict[str, list[int]] = {}

        def localize(node: Expr) -> Term:
            if node.op == "checked":
                if (fault := Fault(*node.value)) not in faults:
                    faults.append(fault)
                return expr.checked(node.args[0], node.args[1], faults.index(fault))
            if node.op != "load":
                return node
            name = local.setdefault(node.name, f"in{len(local) - len(writes)}")
            stored = self.parameters.get(node.name)
            buffers.setdefault(name, stored.storage if stored else word_storage(node.dtype))
            return expr.load(name, node.dtype, node.args)

        def finish(term: Term, axes: tuple[Expr, ...] | None = None) -> Term:
            def place(load: Expr) -> Term:
                if load.name not in self.weights:
                    return load
                wanted = weight_order(load, axes) if axes else self._stored_order(self.weights[load.name])
                return self._load_weight(load, layouts.setdefault(load.name, wanted))

            return rewrite(replace_loads(term, place), rule=localize)

        is_product = kind in ("matmul", "conv")
        own_reads = {name: Lambda(r.axes, finish(r.body, r.axes if is_product else None)) for name, r in reads.items()}
        own_writes = {
            name: dataclasses.replace(write, buffer=local[write.buffer], value=finish(write.value))
            for name, (write, _) in writes.items()
        }
        constant = tuple(name for buffer, name in local.items() if buffer in self.parameters)
        kernel = Kernel(kind, own_reads, own_writes, dict(attrs), buffers, constant)
        key = (kind, constant, *(tuple(part.items()) for part in (own_reads, own_writes, attrs, buffers)))
        if key not in self._numbers:
            self._numbers[key] = len(self.kernels)
            self.kernels.append(kernel)
        names = {name: buffer for buffer, name in local.items()}
        return Launch(self._numbers[key], names, tuple(dict.fromkeys(sources)), tuple(faults))

    def _stored_order(self, recipe: Recipe) -> list[int]:
        """An embedding table that is also an output layer is stored once, as the matmul wants it."""
        is_tied = len(recipe.shape) == 2 and recipes.transpose(recipe).digest in self._multiplied
        return [1, 0] if is_tied else list(range(len(recipe.shape)))

    def _load_weight(self, load: Expr, order: list[int]) -> Term:
        recipe = recipes.transpose(self.weights[load.name], order)
        index = tuple(index_of(load)[axis] for axis in order)
        if can_be_tiled(recipe) and (recipe in self._tiled or tiled(recipe, 0, 0)[0].digest in self._stored_elsewhere):
            recipe, index = tiled(recipe, *index)
        offset = flatten(index, recipe.shape)
        return expr.load(self.parameter(recipe, _storage(recipe)), load.dtype, [offset])
