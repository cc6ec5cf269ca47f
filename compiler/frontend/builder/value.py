"""What a converter computes with: a constant, a host array, a lazy weight or a tensor on the GPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from ...ir import expr
from ...ir.expr import Expr, Term
from ...ir.graph import word_type
from ...ir.indexing import Lambda
from ...ir.program import Shape
from ...ir.recipes import Array, Recipe

if TYPE_CHECKING:
    from .core import Builder

ValueLike: TypeAlias = "Value | Expr | float"  # numbers and host expressions take the type of the values beside them

HOST_ELEMENTS = 64  # the most that the host program computes with at once
CONSTANT_ELEMENTS = 65536  # folding makes nothing larger than this, unless an operand already was


@dataclass(frozen=True)
class Halves:
    """The exact form of a 64-bit tensor; see `wide.tensors`."""

    get: Callable[[], tuple[Value, Value]]  # its low and high words, which this may first have to emit
    is_large: bool = False  # whether its integers are likely to outgrow a word
    depth: int = 0  # how many nodes `get` may have to convert


@dataclass(eq=False, repr=False)
class Value:
    """A tensor of the model. Python's operators broadcast; `x[i, j]` is an element, for use in `g.compute`."""

    g: Builder
    name: str
    shape: Shape
    dtype: str  # numpy's name for the model's own type
    recipe: Recipe | None = None  # constants and weights
    terms: Array | None = None  # host arrays: an expression an element
    derive: Callable[[], Array | None] | None = None  # how the host could compute a GPU tensor from the inputs' values
    derived_from: tuple[Value, ...] = ()  # what `derive` reads
    derivation_depth: int = 0
    reshaped: Value | None = None  # the GPU tensor of fixed shape that holds the same elements in the same order
    halves: Halves | None = None
    fill: Value | None = None  # the one-element value that every element repeats
    input_name: str | None = None  # the input whose elements these are, however they were moved

    __array_ufunc__ = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Term:
        return expr.product(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_known(self) -> bool:
        """Whether the host has its elements, with no weight file and no GPU."""
        return self.terms is not None or (self.recipe is not None and not self.recipe.needs_source)

    @property
    def constant(self) -> Array | None:
        """The elements of a small constant. `g.array` also evaluates weights."""
        return self.recipe.value if self.recipe is not None and self.recipe.size <= CONSTANT_ELEMENTS else None

    @property
    def elements(self) -> Lambda:
        return Lambda.over(self.shape, lambda *index: self[index])

    def __getitem__(self, index: Term | tuple[Term, ...]) -> Expr:
        coordinates = index if isinstance(index, tuple) else (index,)
        if len(coordinates) != self.rank:
            self.g.refuse(f"an operand has rank {self.rank}, where rank {len(coordinates)} is needed")
        return expr.load(self.name, word_type(self.dtype), coordinates)

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth at compile time; compare it with None")

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    __iter__ = None

    # fmt: off
    def __add__(self, other: ValueLike) -> Value: return self.g.elementwise("add", self, other)
    def __radd__(self, other: ValueLike) -> Value: return self.g.elementwise("add", other, self)
    def __sub__(self, other: ValueLike) -> Value: return self.g.elementwise("subtract", self, other)
    def __rsub__(self, other: ValueLike) -> Value: return self.g.elementwise("subtract", other, self)
    def __mul__(self, other: ValueLike) -> Value: return self.g.elementwise("multiply", self, other)
    def __rmul__(self, other: ValueLike) -> Value: return self.g.elementwise("multiply", other, self)
    def __truediv__(self, other: ValueLike) -> Value: return self.g.elementwise("divide", self, other)
    def __rtruediv__(self, other: ValueLike) -> Value: return self.g.elementwise("divide", other, self)
    def __pow__(self, other: ValueLike) -> Value: return self.g.elementwise("power", self, other)
    def __neg__(self) -> Value: return self.g.elementwise("negative", self)
    def __lt__(self, other: ValueLike) -> Value: return self.g.elementwise("less", self, other)
    def __le__(self, other: ValueLike) -> Value: return self.g.elementwise("less_equal", self, other)
    def __gt__(self, other: ValueLike) -> Value: return self.g.elementwise("greater", self, other)
    def __ge__(self, other: ValueLike) -> Value: return self.g.elementwise("greater_equal", self, other)
    def __and__(self, other: ValueLike) -> Value: return self.g.elementwise("logical_and", self, other)
    def __or__(self, other: ValueLike) -> Value: return self.g.elementwise("logical_or", self, other)
    def __invert__(self) -> Value: return self.g.elementwise("logical_not", self)
    def __matmul__(self, other: Value) -> Value: return self.g.matmul(self, other)
    # fmt: on


@dataclass(frozen=True)
class TensorSequence:
    """ONNX's sequence. An optional is its element, or None."""

    items: tuple[Value, ...]


@dataclass(frozen=True)
class StackedSequence:
    """A sequence whose length waits for run time: the rows of one tensor."""

    rows: Value


@dataclass(frozen=True)
class RaggedSequence:
    """The same, for items that may differ in size."""

    elements: Value  # each item's, flat, one item after another
    table: Value  # int32, a row an item: its sizes on the axes where `sizes` has None
    sizes: tuple[Term | None, ...]


@dataclass(frozen=True)
class GrowingSequence:
    """Inside a loop, a carried sequence: only what this turn has appended can be seen."""

    origin: int  # which of the carried values it is
    items: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Choice:
    """A result whose rank or structure a condition decides at run time. Each side exists only when it is chosen."""

    condition: Term
    then: Any
    otherwise: Any


def options_of(value: Any) -> list[Any]:
    return [*options_of(value.then), *options_of(value.otherwise)] if isinstance(value, Choice) else [value]


def static(shape: Shape) -> tuple[int, ...] | None:
    """The shape, if no size in it waits for run time."""
    sizes = tuple(size for size in shape if isinstance(size, int))
    return sizes if len(sizes) == len(shape) else None


def fits(shape: Shape, elements: int) -> bool:
    """Whether the shape is static, with at most so many elements."""
    sizes = static(shape)
    return sizes is not None and math.prod(sizes) <= elements
