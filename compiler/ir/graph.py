"""The graph: a model as the front end hands it to the passes. It needs no TVM.

Tensors are logical: they have no layout until fusion stores one. A tensor that anything outside its region names
(another region, a host step, an output) is stored row-major in the buffer of the same name. A tensor that a region
reads but no node produces is a weight (it has a recipe), or else such a buffer: an input, or the target of a `Copy`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from .expr import DType, Expr, Term, load, symbol
from .indexing import Lambda
from .program import (
    Attribute,
    Branch,
    Fault,
    Generation,
    HostStep,
    Input,
    Loop,
    Output,
    Rounding,
    Shape,
    State,
    WeightOperand,
    walk,
)
from .recipes import Recipe

PROMPT_LENGTH = symbol("prompt:length")  # under `import --state`, the tokens in the first run since a reset
HELD_TOKENS = symbol("tokens:held")  # with `--sample` too, the tokens of all runs since a reset
PROMPT_TOKENS = symbol("generate:prompt")  # the length of `generate`'s prompt; 0 in a plain run
TRAILING_PADDING = "trailing_padding"  # the `op` of a node that counts the padding after each sequence's new tokens


def word_type(dtype: str) -> DType:
    """The type in which the GPU computes with elements of a model's type."""
    if dtype == "bool":
        return "bool"
    if "float" in dtype:
        return "float32"
    return "uint32" if dtype in ("uint32", "uint64") else "int32"


@dataclass(frozen=True)
class Tensor:
    name: str  # unique in its function
    shape: Shape
    dtype: str  # numpy's name for the model's own type; `word_type` narrows it
    recipe: Recipe | None = field(default=None, compare=False)  # weights and constants of any size have one

    def at(self, *index: Term) -> Expr:
        """The element at `index`, for the body of a `Map` or the reads of an `Operator`."""
        return load(self.name, word_type(self.dtype), index)


@dataclass(frozen=True)
class Map:
    """`output[i] = element(i)`: any elementwise, moving or reducing operation."""

    output: Tensor
    element: Lambda


@dataclass(frozen=True)
class Operator:
    """Work for a kernel family of `kind`, whose write hooks are the keys of `outputs`, at each tensor's own axes."""

    kind: str
    reads: dict[str, Lambda]
    outputs: dict[str, Tensor]
    attrs: dict[str, Attribute] = field(default_factory=dict)
    # Reads that the kernel repeats for each element, where inlined arithmetic would be repeated too.
    repeated: tuple[str, ...] = ()
    # False where the family needs its output buffers raw (row-major, with no epilogue), to read or update them.
    fuses_epilogue: bool = True
    faults: tuple[str, ...] = ()  # causes that the family itself reports, by position, with `shader.fault(n)`


Computation: TypeAlias = Map | Operator


@dataclass(eq=False)
class Node:
    """One operation. Patterns match its `op`, which is Relax's name where Relax has one (`add`, `mean`, `softmax`).

    `computations` gives its meaning, and is called only if no pattern replaces the node: intermediate tensors first,
    and the node's outputs last. The cause of an `expr.checked` in one is its text. The operators below have none, since
    the passes lower them. Their attributes are normalised (no negative axis, no automatic padding, no -1), and their
    constraints already required. But for the first two, only their floating-point forms are lowered so.

    reshape         (x)
    permute_dims    (x), axes
    matmul          (a, b): numpy's rules
    conv            (x, w), strides, dilations, pads (all starts, then all ends), groups: channels first, 1-D to 3-D
    conv_transpose  (x, w), the same attributes, weights as in ONNX; the output's shape implies its padding at the end
    softmax, log_softmax  (x), axis
    layer_norm, rms_norm  (x), axis (the first of the trailing axes), epsilon: no scale or bias, which follow as nodes
    group_norm      (x), groups, epsilon: channels first, no scale or bias; InstanceNorm has a group a channel
    attention       (q, k, v[, bias]), scale, and optionally causal_offset (query i sees keys up to i + offset),
                    softcap, masks, zero_masked_rows. q is [batch, heads, queries, depth]; k and v may have fewer
                    heads; bias is added to the scores, to whose shape it broadcasts

    Patterns also read these attributes: `axes` and `keepdims` of `mean` and `sum`, and `axis` of `concat`.
    """

    op: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attrs: dict[str, Attribute] = field(default_factory=dict)
    computations: Callable[[], list[Computation]] | None = None
    sources: tuple[str, ...] = ()  # as errors name them: "node '/fc/Gemm' (Gemm)"

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def fault(self, cause: str) -> Fault:
        return Fault(self.sources[0] if self.sources else self.op, cause)


@dataclass(eq=False)
class Region:
    """Straight-line tensor work, in an order that can run. The passes drop nodes that nothing needs."""

    nodes: list[Node]


Item: TypeAlias = "HostStep | Region | Branch[Item] | Loop[Item]"


@dataclass
class Graph:
    """One function of a bundle. Inputs, outputs and host steps name tensors where the program names buffers."""

    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    body: tuple[Item, ...]
    typical: dict[str, int]
    weights: dict[str, Tensor] = field(default_factory=dict)  # at least those that outputs or host steps name
    states: tuple[State, ...] = ()
    kept: tuple[str, ...] = ()  # see `Function.kept`
    generation: Generation | None = None
    is_for_steps: bool = False  # its exporter meant it for one token a run, if it has a cache
    table_rows: dict[str, int] = field(default_factory=dict)  # by the input that indexes one; "" for positions
    padded_caches: tuple[str, ...] = ()  # inputs whose layout uses PROMPT_LENGTH, so that they must become state
    weight_operands: dict[str, list[WeightOperand]] = field(default_factory=dict)  # by the source that reads them
    likely_sizes: dict[str, Term] = field(default_factory=dict)
    roundings: list[Rounding] = field(default_factory=list)
    general: Graph | None = None  # see `Function.general`

    def items(self) -> list[Item]:
        """Every item, those inside branches and loops too, in the order written."""
        return list(walk(self.body))

    def regions(self) -> list[Region]:
        return [item for item in self.items() if isinstance(item, Region)]
