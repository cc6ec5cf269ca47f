"""Fewer dispatches for a step of decoding, where each costs about as much as the work in it.

Neighbouring launches are joined under a condition on sizes. Other sizes, such as a prompt's, keep the launches that
fusion made, on the same weights.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..ir import expr
from ..ir.expr import Expr, Term
from ..ir.indexing import Lambda, axes_over, coordinates
from ..ir.kernel_table import KernelTable, renumbered
from ..ir.program import Allocate, Branch, Kernel, Launch, Step, Write, buffer_names, launches_in, with_bodies
from ..ir.rewrite import nodes, substitute
from ..ir.turns import may_be_cut_short
from ..kernels.quantized.matvec import matrices_of
from .compilation import Compilation
from .statements import loads_in, replace_loads

_MOST_JOINED = 4  # launches


def join_launches(compilation: Compilation) -> None:
    program, joiner = compilation.program, _Joiner(compilation)
    function = program.functions[compilation.name]
    steps = tuple(joiner.steps(function.steps))
    # Where the sizes are fixed, the launches that were joined are gone.
    used = dict.fromkeys(step.kernel for step in launches_in(steps))
    numbers = {old: new for new, old in enumerate(sorted(used))}
    compilation.program = replace(
        program,
        functions={compilation.name: replace(function, steps=renumbered(steps, numbers))},
        kernels=tuple(joiner.table.kernels[old] for old in numbers),
    )


class _Joiner:
    def __init__(self, compilation: Compilation) -> None:
        function = compilation.program.functions[compilation.name]
        self.table = KernelTable(compilation.program.kernels)
        self._target = compilation.target
        self._uses = Counter(buffer_names(function))
        self._states = {each.buffer for each in function.states}

    def steps(self, steps: Sequence[Step]) -> Iterator[Step]:
        position = 0
        while position < len(steps):
            step, run = steps[position], _allocated_launches(steps, position)
            found = run and (self._normalized_products(run) or self._appends(run))
            if found:
                position += 2 * found[0]
                yield from found[1]
                continue
            position += 1
            yield with_bodies(step, self.steps)

    def _normalized_products(self, run: Sequence[tuple[Allocate, Launch]]) -> tuple[int, list[Step]] | None:
        """An RMS norm of one row, and the quantised products that alone read it, two to a launch."""
        normed, first = run[0][0].buffer, run[0][1]
        users = run[1 : self._uses[normed]]
        if self.table.kernels[first.kernel].kind != "norm" or not users or len(users) < self._uses[normed] - 1:
            return None
        norm, products = self._named(first), [self._named(launch) for _, launch in users]
        write = norm.writes["out"]
        factor = _factor(write.value)
        if norm.attrs["centered"] or factor is None or not all(_multiplies(each, write) for each in products):
            return None
        width, weights = write.shape[1], Lambda(write.axes, factor)
        row = {"batch": 1, "m": 1, "k": width}
        reads = {
            "a": Lambda.over(row, lambda _, m, k: norm.reads["x"](0, k) * weights(0, k)),
            "x": Lambda.over(row, lambda _, m, k: norm.reads["x"](0, k)),
        }

        def joined(*members: int) -> Launch | None:
            kernel = Kernel("matvec", dict(reads), {}, {"epsilon": norm.attrs["epsilon"]}, {})
            for suffix, member in zip(("", "2"), members, strict=False):
                kernel.reads[f"b{suffix}"] = products[member].reads["b"]
                kernel.writes[f"out{suffix}"] = _first_row(products[member].writes["out"])
            if not _stores_in_step(*kernel.writes.values()) or not matrices_of(self._with_storage(kernel, parts)):
                return None
            return self._launch(kernel, [first, *(users[member][1] for member in members)])

        parts, launches, member = [norm, *products], [], 0
        while member < len(products):
            pair = joined(member, member + 1) if member + 1 < len(products) else None
            if (launch := pair or joined(member)) is None:
                return None
            launches.append(launch)
            member += 2 if pair else 1
        apart: list[Step] = [run[0][0], first, *(launch for _, launch in users)]
        either = _either(expr.eq(write.shape[0], 1), launches, apart)
        return 1 + len(users), [*(allocation for allocation, _ in users), *either]

    def _appends(self, run: Sequence[tuple[Allocate, Launch]]) -> tuple[int, list[Step]] | None:
        """The maps that add keys and values to their caches."""
        allocations, launches = [each for each, _ in run[:2]], [each for _, each in run[:2]]
        if len(run) < 2 or any(each.buffer not in self._states for each in allocations):
            return None
        if any(self.table.kernels[each.kernel].kind != "map" for each in launches):
            return None
        first, second = (self._named(each).writes["out"] for each in launches)
        loaded = expr.wrap(first.value).loads | expr.wrap(second.value).loads
        if first.axes != second.axes or first.shape[0] % 4 != 0 or {first.buffer, second.buffer} & loaded:
            return None
        launch = self._launch(Kernel("map_pair", {}, {"out": first, "out2": second}, {}, {}), launches)
        return None if launch is None else (2, [*allocations, launch])

    def _named(self, launch: Launch) -> Kernel:
        """Its kernel, with the function's names for its buffers."""
        return _renamed(self.table.kernels[launch.kernel], launch.buffers)

    @staticmethod
    def _with_storage(kernel: Kernel, parts: Sequence[Kernel]) -> Kernel:
        """With the buffers that it uses, as the kernels that it is made from have them."""
        storage = {name: each for part in parts for name, each in part.buffers.items()}
        loads = [load.name for term in _terms(kernel) for load in loads_in(term)]
        buffers = {name: storage[name] for name in (*(write.buffer for write in kernel.writes.values()), *loads)}
        weights = {name for part in parts for name in part.parameters}
        return replace(kernel, buffers=buffers, parameters=tuple(name for name in buffers if name in weights))

    def _launch(self, kernel: Kernel, parts: Sequence[Launch]) -> Launch | None:
        kernel = self._with_storage(kernel, [self._named(each) for each in parts])
        is_watched = may_be_cut_short(kernel.kind, kernel.reads, [write.value for write in kernel.writes.values()])
        if any(each.faults for each in parts) or len(kernel.buffers) + is_watched > self._target.bindings:
            return None
        outputs = len(kernel.writes)
        local = {name: f"out{at}" if at < outputs else f"in{at - outputs}" for at, name in enumerate(kernel.buffers)}
        kernel = _renamed(kernel, local)
        number = self.table.add(kernel)
        sources = tuple(dict.fromkeys(source for each in parts for source in each.sources))
        return Launch(number, {own: name for name, own in local.items()}, sources)


def _allocated_launches(steps: Sequence[Step], start: int) -> list[tuple[Allocate, Launch]]:
    """The launches from here on that each follow the allocation of their output."""
    run = []
    for first in range(start, min(start + 2 * _MOST_JOINED, len(steps) - 1), 2):
        allocation, launch = steps[first : first + 2]
        if not isinstance(allocation, Allocate) or not isinstance(launch, Launch):
            break
        if launch.buffers.get("out0") != allocation.buffer:
            break
        run.append((allocation, launch))
    return run


def _either(condition: Term, then: Sequence[Step], otherwise: Sequence[Step]) -> list[Step]:
    if isinstance(condition, Expr):
        return [Branch(condition, tuple(then), tuple(otherwise))]
    return list(then if condition else otherwise)


def _terms(kernel: Kernel) -> list[Term]:
    return [*(read.body for read in kernel.reads.values()), *(write.value for write in kernel.writes.values())]


def _renamed(kernel: Kernel, names: Mapping[str, str]) -> Kernel:
    def renamed(term: Term) -> Term:
        return replace_loads(term, lambda load: expr.load(names[load.name], load.dtype, load.args))

    return replace(
        kernel,
        reads={hook: Lambda(read.axes, renamed(read.body)) for hook, read in kernel.reads.items()},
        writes={
            hook: Write(write.axes, names[write.buffer], renamed(write.offset), renamed(write.value))
            for hook, write in kernel.writes.items()
        },
        buffers={names[name]: storage for name, storage in kernel.buffers.items()},
        parameters=tuple(names[name] for name in kernel.parameters),
    )


def _factor(epilogue: Term) -> Term | None:
    """What the result is multiplied by, if nothing else is done to it."""
    value = expr.wrap(epilogue)
    if value.op == "result":
        return expr.const(1, "float32")
    for own, other in (value.args, value.args[::-1]) if value.op == "mul" else ():
        if own.op == "result" and all(node.op != "result" for node in nodes(other)):
            return other
    return None


def _multiplies(product: Kernel, rows: Write) -> bool:
    """Whether it is a product whose left operand is these rows as they are, and that reads them nowhere else."""
    if product.kind != "matmul" or product.reads["a"].shape != (1, *rows.shape):
        return False
    a, offset = product.reads["a"], Lambda(rows.axes, rows.offset)
    others = product.reads["b"].loads | expr.wrap(product.writes["out"].value).loads
    return a.body is expr.load(rows.buffer, "float32", [offset(*coordinates(a.axes)[1:])]) and rows.buffer not in others


def _first_row(write: Write) -> Write:
    axes = axes_over({"batch": 1, "m": 1, "n": write.shape[2]})
    at = dict(zip(write.axes, coordinates(axes), strict=True))
    return Write(axes, write.buffer, substitute(write.offset, at), substitute(write.value, at))


def _stores_in_step(first: Write, second: Write | None = None) -> bool:
    """Whether the second needs of the first only what the same thread has stored."""
    if second is None:
        return True
    loads = [load for load in loads_in(second.value) if load.name == first.buffer]
    return first.shape == second.shape and all(expr.plain(load.args[0]) == first.offset for load in loads)
