"""The program: what `import` leaves for every later stage. Plain data that needs no TVM.

A function is a tree of steps over named GPU buffers and host symbols. Symbols are variables of the host program: an
input's shape binds them, and `Assign` and `ReadBack` set them, more than once in a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeAlias, TypeVar

from .expr import Expr, Term
from .indexing import Lambda
from .recipes import Recipe

Shape: TypeAlias = tuple[Term, ...]
# An ONNX node: the first output of each function call, branch and loop around it, and then its own.
NodePath: TypeAlias = tuple[str, ...]
Attribute: TypeAlias = "Term | float | str | tuple[Attribute, ...]"

# How a buffer holds its elements. The first three take a word each (a bool is the int32 0 or 1). The rest are packed,
# lowest bits first, and never inputs or outputs. Every GPU buffer is padded to a multiple of 16 bytes.
Storage: TypeAlias = Literal["float32", "int32", "uint32", "float16", "int8", "uint8", "int4", "uint4"]
STORAGE_BITS: dict[Storage, int] = {
    "float32": 32, "int32": 32, "uint32": 32, "float16": 16, "int8": 8, "uint8": 8, "int4": 4, "uint4": 4,
}  # fmt: skip


@dataclass(frozen=True)
class Write:
    """A store hook: at the coordinates `axes`, `buffer[offset] = value`.

    `value` is the fused epilogue, in which `expr.result(dtype)` stands for what the kernel computed there.
    """

    axes: tuple[Expr, ...]
    buffer: str
    offset: Term
    value: Term

    @property
    def shape(self) -> Shape:
        return tuple(axis.extent for axis in self.axes)


@dataclass(frozen=True)
class Kernel:
    """Work for one kernel family. Identical kernels stand once in a program; `kinds.py` defines the main kinds.

    Hooks load from `buffers` by flat offset, under names local to the kernel. `expr.checked` faults in them are
    numbered from zero, and each launch says what they mean.
    """

    kind: str
    reads: dict[str, Lambda]
    writes: dict[str, Write]
    attrs: dict[str, Attribute]
    buffers: dict[str, Storage]
    parameters: tuple[str, ...] = ()  # the buffers that are weights, and so the same in every run
    # A product or attention may round its operands (but for a `bias`) to float16, which they fit, and multiply so. If
    # a product or a sum of them could overflow, the store hook reports a result that is not finite.
    half_products: bool = field(default=False, metadata={"is_optional": True})
    # With `half_products`: nothing is checked, and the first operand or a sum may be beyond float16. Only a family
    # that notices, and then computes in float32, may round.
    may_exceed_halves: bool = field(default=False, metadata={"is_optional": True})


@dataclass(frozen=True)
class Fault:
    """What to tell the user when a check fails. A `Require` fills each `{}` in `cause` from its values."""

    where: str
    cause: str
    remedy: str = ""
    is_overflow: bool = False  # of float16, in a function that `may_widen`


@dataclass(frozen=True)
class Allocate:
    """Give `buffer` room for `words` 32-bit words. It may be allocated again, in a loop or the other arm of a branch.

    With `keep`, what it held before stays in place; otherwise its content is undefined.
    """

    buffer: str
    words: Term
    keep: bool = False


@dataclass(frozen=True)
class Launch:
    """Run `Program.kernels[kernel]`. Two of its local names never stand for the same buffer."""

    kernel: int
    buffers: dict[str, str]  # the kernel's local name -> an input, parameter, state or allocated buffer
    sources: tuple[str, ...]  # the model's nodes that it computes
    faults: tuple[Fault, ...] = ()


@dataclass(frozen=True)
class Copy:
    """Copy words between two different buffers; the target is already allocated."""

    source: str
    target: str
    words: Term
    source_offset: Term = 0
    target_offset: Term = 0


@dataclass(frozen=True)
class Require:
    """Stop with `fault` unless `condition` holds."""

    condition: Term
    fault: Fault
    values: tuple[Term, ...] = ()


@dataclass(frozen=True)
class Assign:
    """Set symbols, all at once: every value is computed before any symbol changes."""

    symbols: tuple[Expr, ...]
    values: tuple[Term, ...]


@dataclass(frozen=True)
class ReadBack:
    """Wait for the GPU, and set each symbol from one of the buffer's first words, read as the symbol's type."""

    buffer: str
    symbols: tuple[Expr, ...]
    where: str = "the model"  # for the error of a value that is out of its symbol's bounds


StepT = TypeVar("StepT")


@dataclass(frozen=True)
class Branch(Generic[StepT]):
    condition: Term
    then: tuple[StepT, ...]
    otherwise: tuple[StepT, ...]


@dataclass(frozen=True)
class Loop(Generic[StepT]):
    """Repeat `body` while `condition` holds."""

    condition: Term
    body: tuple[StepT, ...]


HostStep: TypeAlias = Allocate | Copy | Require | Assign | ReadBack
Step: TypeAlias = "HostStep | Launch | Branch[Step] | Loop[Step]"


@dataclass(frozen=True)
class Input:
    """An input, held row-major in `buffer`, a word an element.

    The first axis of any input that is a bare symbol binds that symbol (within its bounds); all others are checked.
    """

    name: str
    dtype: str  # numpy's name for the model's own type
    shape: Shape
    buffer: str
    values: tuple[Expr, ...] = ()  # a symbol an element, where the host program needs them (at full int64 width)
    index_limit: int | None = None  # the model indexes with it, so random inputs stay below this
    likely_value: Term | None = None  # what its elements are in a plain run, such as the length of a cache
    is_seed: bool = False  # a uint32 scalar that decides the draws, and that the runtime makes up if it is not given
    is_wide: bool = False  # two words an element, the low one first
    default: float | None = None  # it may be left out: a scalar then has this value, and a tensor is empty


@dataclass(frozen=True)
class Output:
    """An output, row-major in `buffer`, which may also be an input's, a parameter's or another output's."""

    name: str
    dtype: str
    shape: Shape
    buffer: str
    is_wide: bool = False
    rank: Term | None = None  # where a run decides it: how many of `shape`'s sizes count; the rest are 1


def word_shape(item: Input | Output) -> Shape:
    """The shape of its buffer, in words."""
    return (*item.shape, 2) if item.is_wide else item.shape


@dataclass(frozen=True)
class State:
    """A cache that stays on the GPU between runs, in place of the model's input `name` and its matching output.

    The symbol `length` starts at 0, and again after a reset; a successful run leaves it at `next_length`. Steps grow
    `buffer` with `Allocate(keep=True)`. Its growing axis is stored outermost, so growth moves nothing. A state
    with an empty `buffer` is only a number.
    """

    name: str
    buffer: str
    length: Expr
    next_length: Term


@dataclass(frozen=True)
class Generation:
    """How `generate` calls a function, which it does with the symbol `graph.PROMPT_TOKENS` above 0."""

    inputs: tuple[Input, ...]  # in place of the function's own, one for one; those that kernels write have no buffer
    prompt: str | None  # the input that takes the whole prompt
    embeddings: str | None  # the input that takes embeddings, where the decoder takes no ids
    context: int | None  # the most tokens that the state holds
    most_tokens: int | None  # in one step
    replaced: tuple[str, ...]  # the buffers to copy for going back to an earlier token; none if lengths suffice
    stop_tokens: tuple[int, ...] = ()


@dataclass(frozen=True)
class WeightOperand:
    """A weight as a node of the ONNX model reads it."""

    node: NodePath
    position: int
    recipe: Recipe


@dataclass(frozen=True)
class Rounding:
    """A weight that is stored in fewer bits, with the values that kernels then see and the operands that it is from."""

    exact: Recipe
    rounded: Recipe
    operands: tuple[WeightOperand, ...]


@dataclass(frozen=True)
class NearMiss:
    """Nodes that look like a pattern with a faster kernel, and a sentence on the one that keeps them from it."""

    pattern: str
    reason: str


@dataclass(frozen=True)
class Function:
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    steps: tuple[Step, ...]
    typical: dict[str, int]  # symbol name -> the size to plan and tune at, where the user names none
    states: tuple[State, ...] = ()
    # For `run --check`, which does the same to its reference.
    caches: tuple[Input, ...] = ()  # the inputs that became states
    presents: tuple[str, ...] = ()  # for each of them, the model's output that is its next value
    roundings: tuple[Rounding, ...] = ()
    likely_sizes: dict[str, Term] = field(default_factory=dict)  # dimensions that in a plain run follow from the others
    near_misses: tuple[NearMiss, ...] = ()
    # The function again, without what `steps` assume of the sizes, for the runs that they refuse. It has kernels of its
    # own, which are not tuned and compute in float32, and its weights are among those of the program around it.
    general: Program | None = None
    may_widen: bool = False  # whether a run in which a value outgrows float16 starts again, in the general form
    kept: tuple[str, ...] = ()  # more buffers that last between runs, beside those of `states`
    carries: bool = False  # a run replaces some state, so one that fails on the GPU loses it
    generation: Generation | None = None

    @property
    def state_buffers(self) -> dict[str, str]:
        """Each with the name of its state."""
        return {name: name for name in self.kept} | {each.buffer: each.name for each in self.states if each.buffer}


@dataclass(frozen=True)
class Parameter:
    """A weight as it is stored and bound. Its name comes from its recipe, so functions share identical ones."""

    recipe: Recipe
    storage: Storage


@dataclass(frozen=True)
class Program:
    functions: dict[str, Function] = field(default_factory=dict)
    kernels: tuple[Kernel, ...] = ()
    parameters: dict[str, Parameter] = field(default_factory=dict)  # by buffer name


def buffer_names(function: Function) -> list[str]:
    """Every buffer that a launch binds or that is read, in order."""
    names: list[str] = []
    for step in walk(function.steps):
        match step:
            case Launch():
                names += step.buffers.values()
            case Copy():
                names.append(step.source)
            case ReadBack():
                names.append(step.buffer)
    return names + [output.buffer for output in function.outputs]


def written_storage(program: Program, function: Function) -> dict[str, Storage]:
    """Of each buffer that a launch writes."""
    launches = [(step, program.kernels[step.kernel]) for step in launches_in(function.steps)]
    return {
        launch.buffers[write.buffer]: kernel.buffers[write.buffer]
        for launch, kernel in launches
        for write in kernel.writes.values()
    }


def walk(steps: Sequence[StepT]) -> Iterator[StepT]:
    """Every step, those inside branches and loops too, in the order written."""
    for step in steps:
        yield step
        if isinstance(step, Branch):
            yield from walk(step.then + step.otherwise)
        elif isinstance(step, Loop):
            yield from walk(step.body)


def with_bodies(step: Step, change: Callable[[Sequence[Step]], Iterable[Step]]) -> Step:
    """A branch or a loop with `change` applied to each list of steps in it. Any other step stays as it is."""
    if isinstance(step, Branch):
        return Branch(step.condition, tuple(change(step.then)), tuple(change(step.otherwise)))
    return Loop(step.condition, tuple(change(step.body))) if isinstance(step, Loop) else step


def launches_in(steps: Sequence[Step]) -> list[Launch]:
    return [step for step in walk(steps) if isinstance(step, Launch)]
