"""Fusion: a region's statements become launches.

Every tensor has a value, which is a function from its index to an expression over buffers and weights. Storing a
tensor replaces its value with a load. All else is substitution, so views, slices and concatenations cost no dispatch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace

from webgpu_compile.runtime.errors import ModelError

from ...ir import expr
from ...ir.expr import Expr, Term
from ...ir.graph import Item, Map, Operator, Region, Tensor, word_type
from ...ir.indexing import Lambda, axes_over, coordinates, flatten, unflatten
from ...ir.kinds import OUTPUT_AXES
from ...ir.program import Allocate, Branch, Copy, Function, Loop, Program, ReadBack, Shape, Step, Storage, Write
from ...ir.rewrite import nodes, rewrite
from ...ir.storage import word_storage
from ...ir.turns import may_be_cut_short
from ..compilation import Append, Compilation
from ..statements import Statement, index_of, loads_in, replace_loads
from .assembly import Assembler
from .epilogues import Epilogue, find_epilogues
from .inlining import find_stored, is_unwieldy
from .layout import inherited_order

_LARGEST_VALUE = 300  # nodes; a larger one is stored, which bounds shaders and compile time


def fuse(compilation: Compilation) -> None:
    graph, fuser = compilation.graph, Fuser(compilation)
    steps = tuple(fuser.steps(graph.body))
    function = Function(
        inputs=graph.inputs,
        outputs=tuple(replace(output, buffer=fuser.buffer(output.buffer)) for output in graph.outputs),
        steps=steps,
        typical=graph.typical,
        states=graph.states,
        kept=graph.kept,
        carries=bool(compilation.carried),
        generation=graph.generation,
        caches=compilation.caches,
        presents=compilation.presents,
        roundings=tuple(graph.roundings),
        likely_sizes=graph.likely_sizes,
        near_misses=tuple(dict.fromkeys(compilation.near_misses)),
    )
    assembler = fuser.assembler
    compilation.program = Program({compilation.name: function}, tuple(assembler.kernels), assembler.parameters)


def _wants_scratch_beside_hooks(operator: Operator) -> bool:
    """Special families do, and so does Winograd's last dispatch."""
    return operator.kind not in OUTPUT_AXES or (operator.kind == "conv" and operator.reads["w"].shape[:2] == (3, 3))


class Fuser:
    def __init__(self, compilation: Compilation) -> None:
        self.assembler = Assembler(compilation.graph, compilation.stored_elsewhere)
        self._compilation = compilation
        self._bindings = compilation.target.bindings
        self._exported = compilation.exported()
        self._mutable = {item.buffer for item in compilation.graph.items() if isinstance(item, Allocate)}
        self._aliases: dict[str, str] = {}  # exported tensors that are another buffer as it stands
        self._caches: dict[str, Lambda] = {}  # the values of those appended so far

    def buffer(self, tensor: str) -> str:
        """The buffer that holds a tensor which an output or a host step names."""
        recipe = self.assembler.weights.get(tensor)
        return (
            self.assembler.parameter(recipe, word_storage(recipe.dtype))
            if recipe
            else self._aliases.get(tensor, tensor)
        )

    def steps(self, items: Sequence[Item]) -> Iterator[Step]:
        for item in items:
            match item:
                case Region():
                    yield from self._fuse(item)
                case Branch():
                    yield Branch(item.condition, tuple(self.steps(item.then)), tuple(self.steps(item.otherwise)))
                case Loop():
                    yield Loop(item.condition, tuple(self.steps(item.body)))
                case Copy():
                    yield replace(item, source=self.buffer(item.source))
                case ReadBack():
                    yield replace(item, buffer=self.buffer(item.buffer))
                case _:
                    yield item

    def _fuse(self, region: Region) -> list[Step]:
        statements = self._compilation.statements[region]
        self._tensors = {each.name: each for node in region.nodes for each in node.inputs}
        self._tensors |= {output.name: output for statement in statements for output in statement.outputs}
        self._values = dict(self._caches)
        self._inlined: dict[str, tuple[str, ...]] = {}  # tensors with no buffer yet -> the nodes in their values
        self._lengths: dict[str, Term] = {}  # buffers that hold a whole tensor -> their length
        self._steps: list[Step] = []
        epilogues = find_epilogues(statements, self._exported, self._bindings)
        stored = find_stored(statements, epilogues, self._exported, self._tensors, self._compilation.size)
        by_last = {epilogue.last: epilogue for epilogue in epilogues}
        grouped = {statement for epilogue in epilogues for statement in (epilogue.anchor, *epilogue.statements)}
        for statement in statements:
            if statement in by_last:
                self._launch_operator(by_last[statement])
            elif statement not in grouped:
                self._define(statement, stored)
        return self._steps

    def _too_many_buffers(self, statement: Statement) -> ModelError:
        cause = f"its kernel would bind more than {self._bindings} buffers"
        return ModelError(cause, where=statement.node.fault("").where, remedy="give the node fewer inputs")

    def _value(self, load: Expr) -> Term:
        name = load.name
        if name in self.assembler.weights:
            return load  # its layout is chosen with the kernel
        if name not in self._values:  # from outside the region
            tensor, buffer = self._tensors[name], self._aliases.get(name, name)
            self._stored_as(tensor, buffer, _row_major(tensor.shape))
        return expr.cast(self._values[name](*index_of(load)), load.dtype)

    def _stored_as(self, tensor: Tensor, buffer: str, offset: Callable[..., Term]) -> None:
        dtype = word_type(tensor.dtype)
        self._values[tensor.name] = Lambda.over(tensor.shape, lambda *i: expr.load(buffer, dtype, [offset(*i)]))
        self._lengths[buffer] = expr.product(tensor.shape)
        self._inlined.pop(tensor.name, None)

    def _inline(self, term: Term, statement: Statement, known: Mapping[str, Term] | None = None) -> Term:
        """`term` over buffers and weights, with each check naming its node."""

        def locate(node: Expr) -> Term:
            if node.op == "checked":
                return expr.checked(node.args[0], node.args[1], (statement.node.fault("").where, node.value))
            return node

        located = rewrite(term, rule=locate) if any(node.op == "checked" for node in nodes(term)) else term
        return replace_loads(
            located, lambda load: known[load.name] if known and load.name in known else self._value(load)
        )

    def _sources(self, statements: Iterable[Statement]) -> tuple[str, ...]:
        found: list[str] = []
        for statement in statements:
            found += [source for name in statement.inputs for source in self._inlined.get(name, ())]
            found += statement.node.sources
        return tuple(dict.fromkeys(found))[-_LARGEST_VALUE:]

    def _store_an_operand(self, statements: list[Statement]) -> bool:
        """Make room in a kernel that binds too many buffers, if any operand reads more than one."""
        operands = {
            name: self.assembler.bindings([self._values[name].body])
            for statement in statements
            for name in statement.inputs
            if name in self._inlined
        }
        crowded = [name for name, count in operands.items() if count > 1]
        if not crowded:
            return False
        weights = self.assembler.weights
        self._store(max(crowded, key=lambda name: (not self._values[name].loads <= weights.keys(), operands[name])))
        return True

    def _define(self, statement: Statement, stored: Set[str]) -> None:
        assert isinstance(statement.computation, Map)
        tensor, element = statement.computation.output, statement.computation.element
        while True:
            value = Lambda.over(tensor.shape, lambda *index: self._inline(element(*index), statement))
            if self.assembler.bindings([value.body]) < self._bindings:
                break
            if not self._store_an_operand([statement]):
                raise self._too_many_buffers(statement)
        self._values[tensor.name], self._inlined[tensor.name] = value, self._sources([statement])
        is_long = sum(1 for _ in nodes(value.body)) > _LARGEST_VALUE or is_unwieldy(value.body)
        if tensor.name in stored or is_long or self._gathers_from_pieces(value.body):
            self._store(tensor.name)

    def _gathers_from_pieces(self, term: Term) -> bool:
        """Such a map is launched once for each piece of the weight, so it stands alone."""
        limit = self._compilation.target.binding_bytes
        gathers = [load for load in loads_in(term) if any(index.loads for index in load.args)]
        return any(self.assembler.is_oversized(load.name, limit) for load in gathers)

    def _store(self, name: str) -> None:
        tensor, value = self._tensors[name], self._values[name]
        if name in self._compilation.appends:
            self._append(tensor, self._compilation.appends[name])
            return
        is_exported = name in self._exported
        if is_exported and name not in self._compilation.graph.kept and (twin := self._same_buffer(value)):
            self._aliases[name] = twin
            return
        order = list(range(len(tensor.shape)))
        if not is_exported:
            order = inherited_order(value, self.assembler.weights, self._compilation.size)
        self._steps.append(Allocate(name, expr.product(tensor.shape)))
        self._launch_map(tensor, name, order)

    def _append(self, tensor: Tensor, append: Append) -> None:
        room = [append.room(size) if axis == append.axis else size for axis, size in enumerate(tensor.shape)]
        self._steps.append(Allocate(append.buffer, expr.product(room), keep=True))
        order = [append.axis, *(axis for axis in range(len(tensor.shape)) if axis != append.axis)]
        self._launch_map(tensor, append.buffer, order, append.start)
        self._caches[tensor.name] = self._values[tensor.name]
        del self._lengths[append.buffer]

    def _launch_map(self, tensor: Tensor, buffer: str, order: list[int], start: Term = 0) -> None:
        """Write a tensor's value with its axes in `order`, from `start` on along the outermost."""
        shape = [tensor.shape[axis] for axis in order]
        written = [size - start for size in shape[:1]] + shape[1:]
        position = expr.axis("i", expr.product(written))
        if position.extent != 0:
            index = dict(zip(order, unflatten(position, written), strict=True))
            value = self._values[tensor.name](
                *(index[axis] + start if axis == order[0] else index[axis] for axis in sorted(order))
            )
            write = Write((position,), buffer, position + start * expr.product(shape[1:]), value)
            writes = {"out": (write, word_storage(tensor.dtype))}
            self._steps.append(self.assembler.launch("map", {}, writes, {}, self._inlined[tensor.name]))
        self._stored_as(tensor, buffer, lambda *index: flatten([index[axis] for axis in order], shape))

    def _same_buffer(self, value: Lambda) -> str | None:
        """The buffer that `value` reads whole and in order, if it does nothing else."""
        load = expr.wrap(value.body)
        if load.op != "load" or load.name in self._mutable or load.name not in self._lengths:
            return None
        in_order = index_of(load) == (flatten(coordinates(value.axes), value.shape),)
        return load.name if in_order and self._lengths[load.name] == expr.product(value.shape) else None

    def _splits_cheaply(self, epilogue: Epilogue, reads: Mapping[str, Lambda], reserved: int) -> bool:
        """Storing a convolution's result ahead of its epilogue may move fewer bytes than storing its input."""
        operator, size = epilogue.anchor.computation, self._compilation.size
        if not epilogue.statements or not isinstance(operator, Operator) or operator.kind != "conv":
            return False
        narrows = size(expr.product(operator.outputs["out"].shape)) < size(expr.product(reads["x"].shape))
        return narrows and self.assembler.bindings(read.body for read in reads.values()) + reserved <= self._bindings

    def _launch_operator(self, epilogue: Epilogue) -> None:
        anchor, statements = epilogue.anchor, [epilogue.anchor, *epilogue.statements]
        operator = anchor.computation
        assert isinstance(operator, Operator)
        reserved = len(operator.outputs) + sum([bool(operator.faults), _wants_scratch_beside_hooks(operator)])
        while True:
            reads = {name: Lambda(r.axes, self._inline(r.body, anchor)) for name, r in operator.reads.items()}
            value, offset = self._epilogue_value(epilogue)
            is_watched = not operator.faults and may_be_cut_short(operator.kind, reads, [value])
            count = self.assembler.bindings([value, *(read.body for read in reads.values())], is_watched=is_watched)
            is_crowded = count + reserved > self._bindings
            if (
                not is_crowded
                or self._splits_cheaply(epilogue, reads, reserved)
                or not self._store_an_operand(statements)
            ):
                break
        # A hook's type is that of the result in it, so one that ignores the result cannot be printed.
        if epilogue.statements and (
            is_crowded or is_unwieldy(value) or all(node.op != "result" for node in nodes(value))
        ):
            self._launch_apart(epilogue)
            return
        if count + len(operator.outputs) > self._bindings:
            raise self._too_many_buffers(anchor)
        sources = self._sources(statements)
        writes: dict[str, tuple[Write, Storage]] = {}
        for hook, own in operator.outputs.items():
            tensor = epilogue.last.outputs[0] if epilogue.statements else own
            fused = Lambda(axes_over(own.shape), value if epilogue.statements else expr.result(word_type(own.dtype)))
            written = _row_major(own.shape)  # by the operator's coordinates
            found = offset if epilogue.statements else written  # by the tensor's index
            if epilogue.statements and tensor.name in self._exported:
                written = Lambda(fused.axes, flatten(epilogue.indices[tensor.name], tensor.shape))
                found = _row_major(tensor.shape)
            names = OUTPUT_AXES.get(operator.kind)
            axes = axes_over(dict(zip(names, own.shape, strict=True)) if names else own.shape)
            writes[hook] = Write(axes, tensor.name, written(*axes), fused(*axes)), word_storage(tensor.dtype)
            self._steps.append(Allocate(tensor.name, expr.product(own.shape)))
            self._stored_as(tensor, tensor.name, found)
        if any(expr.product(own.shape) != 0 for own in operator.outputs.values()):
            faults = [anchor.node.fault(cause) for cause in operator.faults]
            self._steps.append(self.assembler.launch(operator.kind, reads, writes, operator.attrs, sources, faults))

    def _launch_apart(self, epilogue: Epilogue) -> None:
        self._launch_operator(Epilogue(epilogue.anchor))
        for statement in epilogue.statements:
            self._define(statement, {epilogue.last.outputs[0].name})

    def _epilogue_value(self, epilogue: Epilogue) -> tuple[Term, Lambda]:
        """What the store hook computes, and where the last tensor's elements lie in the operator's own order."""
        own = epilogue.anchor.outputs[0]
        values: dict[str, Term] = {own.name: expr.result(word_type(own.dtype))}
        offsets = {own.name: _row_major(own.shape)}
        for statement in epilogue.statements:
            assert isinstance(statement.computation, Map)
            name, element = statement.computation.output.name, statement.computation.element
            earlier = next(each for each in statement.inputs if each in values)
            if statement.forward is None:
                values[name] = self._inline(element(*epilogue.indices[name]), statement, values)
                offsets[name] = offsets[earlier]
            else:
                values[name] = values[earlier]
                offsets[name] = Lambda(element.axes, offsets[earlier](*index_of(expr.wrap(element.body))))
        last = epilogue.last.outputs[0].name
        return values[last], offsets[last]


def _row_major(shape: Shape) -> Lambda:
    return Lambda.over(shape, lambda *index: flatten(index, shape))
