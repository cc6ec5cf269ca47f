"""Fusion: a region's tasks become launches.

Every tensor has a value, which is a function from its index to an expression over buffers and weights. Storing a
tensor replaces its value with a load. All else is substitution, so views, slices and concatenations cost no dispatch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field

from webgpu_compile.runtime.errors import ModelError

from ..ir import expr
from ..ir.expr import Expr, Term
from ..ir.graph import Map, Operator, Tensor, word_type
from ..ir.indexing import Lambda, axes_over, coordinates, flatten, unflatten
from ..ir.kinds import OUTPUT_AXES
from ..ir.program import Allocate, Shape, Step, Storage, Write
from ..ir.rewrite import nodes, rewrite
from ..ir.turns import may_be_cut_short
from ..target import DEFAULT
from .assembly import Assembler, word_storage
from .epilogues import Epilogue, find_epilogues
from .inlining import find_stored, is_unwieldy
from .layout import inherited_order
from .state import Append
from .tasks import Task, index_of, replace_loads

_LARGEST_VALUE = 300  # nodes; a larger one is stored, which bounds shaders and compile time


@dataclass
class Scope:
    """What the regions of one function share."""

    assembler: Assembler
    size: Callable[[Term], int]  # at typical sizes
    exported: Set[str]  # tensors that are named outside their region
    mutable: Set[str]  # buffers that host steps write
    appends: Mapping[str, Append]  # exported tensors that extend a cache in place
    aliases: dict[str, str] = field(default_factory=dict)  # exported tensors that are another buffer as it stands
    caches: dict[str, Lambda] = field(default_factory=dict)  # the values of those appended so far


def _wants_scratch_beside_hooks(operator: Operator) -> bool:
    """Special families do, and so does Winograd's last dispatch."""
    return operator.kind not in OUTPUT_AXES or (operator.kind == "conv" and operator.reads["w"].shape[:2] == (3, 3))


def _too_many_buffers(task: Task) -> ModelError:
    cause = f"its kernel would bind more than {DEFAULT.bindings} buffers"
    return ModelError(cause, where=task.node.fault("").where, remedy="give the node fewer inputs")


class Fuser:
    def __init__(self, scope: Scope, tensors: Mapping[str, Tensor]) -> None:
        self._scope = scope
        self._assembler = scope.assembler
        self._tensors = tensors
        self._values = dict(scope.caches)
        self._inlined: dict[str, tuple[str, ...]] = {}  # tensors with no buffer yet -> the nodes in their values
        self._lengths: dict[str, Term] = {}  # buffers that hold a whole tensor -> their length
        self._steps: list[Step] = []

    def fuse(self, tasks: list[Task]) -> list[Step]:
        exported = self._scope.exported
        epilogues = find_epilogues(tasks, exported)
        stored = find_stored(tasks, epilogues, exported, self._tensors, self._scope.size)
        by_last = {epilogue.last: epilogue for epilogue in epilogues}
        grouped = {task for epilogue in epilogues for task in (epilogue.anchor, *epilogue.tasks)}
        for task in tasks:
            if task in by_last:
                self._launch_operator(by_last[task])
            elif task not in grouped:
                self._define(task, stored)
        return self._steps

    def _value(self, load: Expr) -> Term:
        name = load.name
        if name in self._assembler.weights:
            return load  # its layout is chosen with the kernel
        if name not in self._values:  # from outside the region
            tensor, buffer = self._tensors[name], self._scope.aliases.get(name, name)
            self._stored_as(tensor, buffer, _row_major(tensor.shape))
        return expr.cast(self._values[name](*index_of(load)), load.dtype)

    def _stored_as(self, tensor: Tensor, buffer: str, offset: Callable[..., Term]) -> None:
        dtype = word_type(tensor.dtype)
        self._values[tensor.name] = Lambda.over(tensor.shape, lambda *i: expr.load(buffer, dtype, [offset(*i)]))
        self._lengths[buffer] = expr.product(tensor.shape)
        self._inlined.pop(tensor.name, None)

    def _inline(self, term: Term, task: Task, known: Mapping[str, Term] | None = None) -> Term:
        """`term` over buffers and weights, with each check naming its node."""

        def locate(node: Expr) -> Term:
            if node.op == "checked":
                return expr.checked(node.args[0], node.args[1], (task.node.fault("").where, node.value))
            return node

        located = rewrite(term, rule=locate) if any(node.op == "checked" for node in nodes(term)) else term
        return replace_loads(
            located, lambda load: known[load.name] if known and load.name in known else self._value(load)
        )

    def _sources(self, tasks: Iterable[Task]) -> tuple[str, ...]:
        found = [
            source
            for task in tasks
            for source in (*(each for name in task.inputs for each in self._inlined.get(name, ())), *task.node.sources)
        ]
        return tuple(dict.fromkeys(found))[-_LARGEST_VALUE:]

    def _store_an_operand(self, tasks: list[Task]) -> bool:
        """Make room in a kernel that binds too many buffers, if any operand reads more than one."""
        operands = {
            name: self._assembler.bindings([self._values[name].body])
            for task in tasks
            for name in task.inputs
            if name in self._inlined
        }
        crowded = [name for name, count in operands.items() if count > 1]
        if not crowded:
            return False
        weights = self._assembler.weights
        self._store(max(crowded, key=lambda name: (not self._values[name].loads <= weights.keys(), operands[name])))
        return True

    def _define(self, task: Task, stored: Set[str]) -> None:
        assert isinstance(task.stage, Map)
        tensor, element = task.stage.output, task.stage.element
        while True:
            value = Lambda.over(tensor.shape, lambda *index: self._inline(element(*index), task))
            if self._assembler.bindings([value.body]) < DEFAULT.bindings:
                break
            if not self._store_an_operand([task]):
                raise _too_many_buffers(task)
        self._values[tensor.name], self._inlined[tensor.name] = value, self._sources([task])
        if tensor.name in stored or sum(1 for _ in nodes(value.body)) > _LARGEST_VALUE or is_unwieldy(value.body):
            self._store(tensor.name)

    def _store(self, name: str) -> None:
        tensor, value = self._tensors[name], self._values[name]
        if name in self._scope.appends:
            self._append(tensor, self._scope.appends[name])
            return
        is_exported = name in self._scope.exported
        if is_exported and (twin := self._same_buffer(value)):
            self._scope.aliases[name] = twin
            return
        order = list(range(len(tensor.shape)))
        if not is_exported:
            order = inherited_order(value, self._assembler.weights, self._scope.size)
        self._steps.append(Allocate(name, expr.product(tensor.shape)))
        self._launch_map(tensor, name, order)

    def _append(self, tensor: Tensor, append: Append) -> None:
        self._steps.append(Allocate(append.buffer, expr.product(tensor.shape), keep=True))
        order = [append.axis, *(axis for axis in range(len(tensor.shape)) if axis != append.axis)]
        self._launch_map(tensor, append.buffer, order, append.start)
        self._scope.caches[tensor.name] = self._values[tensor.name]
        del self._lengths[append.buffer]

    def _launch_map(self, tensor: Tensor, buffer: str, order: list[int], start: Term = 0) -> None:
        """Write a tensor's value with its axes in `order`, from `start` on along the outermost."""
        shape = [tensor.shape[axis] for axis in order]
        written = [size - start for size in shape[:1]] + shape[1:]
        position = expr.axis("i", expr.product(written))
        if position.extent != 0:
            index = dict(zip(order, unflatten(position, written), strict=True))
            value = self._values[tensor.name](*(index[axis] + start * int(axis == order[0]) for axis in sorted(order)))
            write = Write((position,), buffer, position + start * expr.product(shape[1:]), value)
            writes = {"out": (write, word_storage(tensor.dtype))}
            self._steps.append(self._assembler.launch("map", {}, writes, {}, self._inlined[tensor.name]))
        self._stored_as(tensor, buffer, lambda *index: flatten([index[axis] for axis in order], shape))

    def _same_buffer(self, value: Lambda) -> str | None:
        """The buffer that `value` reads whole and in order, if it does nothing else."""
        load = expr.wrap(value.body)
        if load.op != "load" or load.name in self._scope.mutable or load.name not in self._lengths:
            return None
        in_order = index_of(load) == (flatten(coordinates(value.axes), value.shape),)
        return load.name if in_order and self._lengths[load.name] == expr.product(value.shape) else None

    def _narrows(self, operator: Operator) -> bool:
        if operator.kind != "conv":
            return False
        result, picture = operator.outputs["out"].shape, operator.reads["x"].shape
        return self._scope.size(expr.product(result)) < self._scope.size(expr.product(picture))

    def _launch_operator(self, epilogue: Epilogue) -> None:
        anchor, tasks = epilogue.anchor, [epilogue.anchor, *epilogue.tasks]
        operator = anchor.stage
        assert isinstance(operator, Operator)
        reserved = len(operator.outputs) + bool(operator.faults) + _wants_scratch_beside_hooks(operator)
        while True:
            reads = {name: Lambda(r.axes, self._inline(r.body, anchor)) for name, r in operator.reads.items()}
            value, offset = self._epilogue_value(epilogue)
            is_watched = not operator.faults and may_be_cut_short(operator.kind, reads, [value])
            count = self._assembler.bindings([value, *(read.body for read in reads.values())], is_watched=is_watched)
            is_crowded = count + reserved > DEFAULT.bindings
            # Storing a convolution's result ahead of its epilogue may move fewer bytes than storing its input.
            fits_alone = self._assembler.bindings([read.body for read in reads.values()]) + reserved <= DEFAULT.bindings
            splits_cheaply = epilogue.tasks and fits_alone and self._narrows(operator)
            if not is_crowded or splits_cheaply or not self._store_an_operand(tasks):
                break
        # A hook's type is that of the result in it, so one that ignores the result cannot be printed.
        if epilogue.tasks and (is_crowded or is_unwieldy(value) or all(node.op != "result" for node in nodes(value))):
            self._launch_apart(epilogue)
            return
        if count + len(operator.outputs) > DEFAULT.bindings:
            raise _too_many_buffers(anchor)
        sources = self._sources(tasks)
        writes: dict[str, tuple[Write, Storage]] = {}
        for hook, own in operator.outputs.items():
            tensor = epilogue.last.outputs[0] if epilogue.tasks else own
            fused = Lambda(axes_over(own.shape), value if epilogue.tasks else expr.result(word_type(own.dtype)))
            written = _row_major(own.shape)  # by the operator's coordinates
            found = offset if epilogue.tasks else written  # by the tensor's index
            if epilogue.tasks and tensor.name in self._scope.exported:
                written = Lambda(fused.axes, flatten(epilogue.indices[tensor.name], tensor.shape))
                found = _row_major(tensor.shape)
            names = OUTPUT_AXES.get(operator.kind)
            axes = axes_over(dict(zip(names, own.shape, strict=True)) if names else own.shape)
            writes[hook] = Write(axes, tensor.name, written(*axes), fused(*axes)), word_storage(tensor.dtype)
            self._steps.append(Allocate(tensor.name, expr.product(own.shape)))
            self._stored_as(tensor, tensor.name, found)
        if any(expr.product(own.shape) != 0 for own in operator.outputs.values()):
            faults = [anchor.node.fault(cause) for cause in operator.faults]
            self._steps.append(self._assembler.launch(operator.kind, reads, writes, operator.attrs, sources, faults))

    def _launch_apart(self, epilogue: Epilogue) -> None:
        self._launch_operator(Epilogue(epilogue.anchor))
        for task in epilogue.tasks:
            self._define(task, {epilogue.last.outputs[0].name})

    def _epilogue_value(self, epilogue: Epilogue) -> tuple[Term, Lambda]:
        """What the store hook computes, and where the last tensor's elements lie in the operator's own order."""
        own = epilogue.anchor.outputs[0]
        values: dict[str, Term] = {own.name: expr.result(word_type(own.dtype))}
        offsets = {own.name: _row_major(own.shape)}
        for task in epilogue.tasks:
            assert isinstance(task.stage, Map)
            name, element = task.stage.output.name, task.stage.element
            earlier = next(each for each in task.inputs if each in values)
            if task.forward is None:
                values[name] = self._inline(element(*epilogue.indices[name]), task, values)
                offsets[name] = offsets[earlier]
            else:
                values[name] = values[earlier]
                offsets[name] = Lambda(element.axes, offsets[earlier](*index_of(expr.wrap(element.body))))
        last = epilogue.last.outputs[0].name
        return values[last], offsets[last]


def _row_major(shape: Shape) -> Lambda:
    return Lambda.over(shape, lambda *index: flatten(index, shape))
