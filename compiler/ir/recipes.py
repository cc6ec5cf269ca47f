"""Weights as recipes: source initializers and numpy steps, which `export-params` evaluates one tensor at a time.

A step on small constants folds at once. Any other step only records itself, so no pass ever holds a weight.
"""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401  (teaches numpy the names int4, uint4, bfloat16 and float8)
import numpy as np
from numpy.typing import ArrayLike, NDArray

from webgpu_compile.runtime.errors import ModelError

Array: TypeAlias = NDArray[Any]
Plain: TypeAlias = "str | int | float | bool | bytes | tuple[Plain, ...] | None"
ReadSource: TypeAlias = "Callable[[Recipe], Array]"

# A step whose result has more elements than this, and more than its inputs, stays a step: programs stay small.
FOLDED_ELEMENTS = 4096
# A few bytes of model can describe a constant of any size. This is 4 GiB of float32, the most that a buffer can hold.
MAX_ELEMENTS = 2**30


@dataclass(frozen=True, eq=False, repr=False)
class Recipe:
    """How to make one array. Two recipes are equal if they take the same steps from the same content."""

    op: str
    inputs: tuple[Recipe, ...]
    attrs: tuple[Plain, ...]
    shape: tuple[int, ...]
    dtype: str

    def __post_init__(self) -> None:
        # Filling the caches now, while the inputs' are full, keeps long chains from recursing.
        _ = self.digest, self.needs_source

    @cached_property
    def digest(self) -> str:
        attrs = self.attrs[:1] if self.op == "source" else self.attrs
        return hashlib.sha256(
            repr((self.op, [part.digest for part in self.inputs], attrs, self.shape, self.dtype)).encode()
        ).hexdigest()

    @cached_property
    def needs_source(self) -> bool:
        return self.op == "source" or any(part.needs_source for part in self.inputs)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def value(self) -> Array | None:
        """The array, read-only, if it needs no source. Look at `size` first: it may be large."""
        return None if self.needs_source else evaluate(self, _no_source)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self.digest == other.digest

    def __hash__(self) -> int:
        return int(self.digest[:15], 16)

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)} {self.digest[:8]}>"


def source(content_hash: str, shape: Sequence[int], dtype: str, low: float, high: float) -> Recipe:
    """A large initializer, known by its content. Its elements lie in `low..high`, infinite if any is not finite."""
    return Recipe("source", (), (content_hash, low, high), _ints(shape), dtype)


def constant(array: ArrayLike, dtype: str | None = None) -> Recipe:
    """A small array, held inline."""
    value = np.asarray(array, dtype)
    native = value.astype(value.dtype.newbyteorder("="), copy=False)
    return Recipe("constant", (), (native.tobytes(),), value.shape, value.dtype.name)


def reshape(recipe: Recipe, shape: Sequence[int]) -> Recipe:
    """One extent may be -1."""
    target = np.broadcast_to(False, recipe.shape).reshape(_ints(shape)).shape
    if recipe.op == "reshape":
        recipe = recipe.inputs[0]
    return recipe if target == recipe.shape else step("reshape", [recipe], (target,), target, recipe.dtype)


def transpose(recipe: Recipe, axes: Sequence[int] | None = None) -> Recipe:
    rank = len(recipe.shape)
    order = tuple(reversed(range(rank))) if axes is None else tuple(int(axis) % rank for axis in axes)
    if sorted(order) != list(range(rank)):
        raise ValueError(f"{order} is not a permutation of {rank} axes")
    if recipe.op == "transpose":
        earlier: Any = recipe.attrs[0]
        recipe, order = recipe.inputs[0], tuple(earlier[axis] for axis in order)
    shape = tuple(recipe.shape[axis] for axis in order)
    moved = [axis for axis in order if recipe.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(recipe, shape)
    return step("transpose", [recipe], (order,), shape, recipe.dtype)


def concat(recipes: Sequence[Recipe], axis: int) -> Recipe:
    first = recipes[0]
    axis %= len(first.shape)
    if len({(part.dtype, _with_extent(part.shape, axis, 0)) for part in recipes}) > 1:
        raise ValueError(f"cannot join {list(recipes)} along axis {axis}")
    shape = _with_extent(first.shape, axis, sum(part.shape[axis] for part in recipes))
    return first if len(recipes) == 1 else step("concat", recipes, (axis,), shape, first.dtype)


def take_slice(recipe: Recipe, axis: int, start: int | None, stop: int | None, stride: int = 1) -> Recipe:
    """Python's `start:stop:stride` along one axis."""
    axis %= len(recipe.shape)
    kept = range(recipe.shape[axis])[start:stop:stride]
    if kept == range(recipe.shape[axis]):
        return recipe
    bounds = (kept.start, kept.stop if kept.stop >= 0 else None, kept.step) if kept else (0, 0, 1)
    return step("slice", [recipe], (axis, *bounds), _with_extent(recipe.shape, axis, len(kept)), recipe.dtype)


def take(recipe: Recipe, indices: Recipe, axis: int) -> Recipe:
    """numpy's `take`; the caller has checked the indices."""
    axis %= len(recipe.shape)
    shape = recipe.shape[:axis] + indices.shape + recipe.shape[axis + 1 :]
    return step("take", [recipe, indices], (axis,), shape, recipe.dtype)


def pad(recipe: Recipe, shape: Sequence[int]) -> Recipe:
    """Grow to `shape` with zeros at the end of each axis."""
    for axis, extent in enumerate(shape):
        if missing := extent - recipe.shape[axis]:
            zeros = broadcast(constant(0, recipe.dtype), _with_extent(recipe.shape, axis, missing))
            recipe = concat([recipe, zeros], axis)
    return recipe


def cast(recipe: Recipe, dtype: str) -> Recipe:
    return recipe if dtype == recipe.dtype else step("cast", [recipe], (dtype,), recipe.shape, dtype)


def broadcast(recipe: Recipe, shape: Sequence[int]) -> Recipe:
    target = np.broadcast_to(np.broadcast_to(False, recipe.shape), _ints(shape)).shape
    if math.prod(target) == recipe.size:
        return reshape(recipe, target)
    return step("broadcast", [recipe], (target,), target, recipe.dtype)


def apply(ufunc_name: str, *recipes: Recipe) -> Recipe:
    """A numpy ufunc (`add`, `multiply`, `sqrt`), or `where`, with numpy's broadcasting and result type."""
    dtype = getattr(np, ufunc_name)(*(np.empty(0, part.dtype) for part in recipes)).dtype.name
    shape = np.broadcast_shapes(*(part.shape for part in recipes))
    return step("apply", recipes, (ufunc_name,), shape, dtype)


def reduce(ufunc_name: str, recipe: Recipe, axes: Sequence[int]) -> Recipe:
    """`ufunc.reduce` in the recipe's own type. The axes stay, with extent 1."""
    reduced = tuple(sorted(int(axis) % len(recipe.shape) for axis in axes))
    shape = tuple(1 if axis in reduced else extent for axis, extent in enumerate(recipe.shape))
    return step("reduce", [recipe], (ufunc_name, reduced), shape, recipe.dtype)


def unpack(recipe: Recipe, bits: int) -> Recipe:
    """Each uint8 as its fields of `bits` bits, lowest first, along the last axis."""
    return step("unpack", [recipe], (bits,), (*recipe.shape[:-1], recipe.shape[-1] * 8 // bits), "uint8")


def pack_words(recipe: Recipe) -> Recipe:
    """A last axis of four bytes as one uint32, the first lowest."""
    return step("pack_words", [recipe], (), recipe.shape[:-1], "uint32")


def step(op: str, inputs: Sequence[Recipe], attrs: tuple[Plain, ...], shape: Sequence[int], dtype: str) -> Recipe:
    """The recipe for `STEPS[op](*input arrays, *attrs)`."""
    recipe = Recipe(op, tuple(inputs), attrs, _ints(shape), dtype)
    small = recipe.size <= max(FOLDED_ELEMENTS, sum(part.size for part in inputs))
    if small and all(part.op == "constant" for part in inputs):
        return constant(evaluate(recipe, _no_source))
    return recipe


def _slice(array: Array, axis: int, start: int, stop: int | None, stride: int) -> Array:
    return array[(slice(None),) * axis + (slice(start, stop, stride),)]


def unpack_fields(array: Array, bits: int) -> Array:
    fields = [(array >> np.uint8(shift)) & np.uint8(2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, axis=-1).reshape(*array.shape[:-1], array.shape[-1] * len(fields))


STEPS: dict[str, Callable[..., Any]] = {
    "reshape": np.reshape,
    "transpose": np.transpose,
    "concat": lambda *arguments: np.concatenate(arguments[:-1], arguments[-1]),
    "slice": _slice,
    "take": np.take,
    "cast": lambda array, dtype: array.astype(dtype),
    "broadcast": np.broadcast_to,
    "apply": lambda *arguments: getattr(np, arguments[-1])(*arguments[:-1]),
    "reduce": lambda array, name, axes: getattr(np, name).reduce(array, axes, array.dtype, keepdims=True),
    "unpack": unpack_fields,
    "pack_words": lambda array: np.ascontiguousarray(array).view("<u4")[..., 0],
}


def evaluate(recipe: Recipe, read_source: ReadSource) -> Array:
    """The array, which may be a read-only view. Each intermediate is made once, and dropped after its last use."""
    parts = ingredients([recipe])
    uses = Counter(needed for part in parts for needed in part.inputs)
    made: dict[Recipe, Array] = {}
    for part in parts:
        made[part] = _make(part, [made[needed] for needed in part.inputs], read_source)
        for needed in part.inputs:
            uses[needed] -= 1
            if not uses[needed]:
                del made[needed]
    return made[recipe]


def ingredients(recipes: Iterable[Recipe]) -> list[Recipe]:
    """The recipes and all that they are made from, each once, inputs first."""
    ordered: dict[Recipe, None] = {}
    pending = [(recipe, False) for recipe in recipes][::-1]
    while pending:
        recipe, expanded = pending.pop()
        if expanded:
            ordered[recipe] = None
        elif recipe not in ordered:
            pending += [(recipe, True), *((part, False) for part in reversed(recipe.inputs))]
    return list(ordered)


def _make(recipe: Recipe, arrays: list[Array], read_source: ReadSource) -> Array:
    if recipe.size > MAX_ELEMENTS:
        raise ModelError(
            f"a constant of shape {list(recipe.shape)} has more than the limit of {MAX_ELEMENTS:,} elements",
            remedy="check the shapes in the model, or split the tensor",
        )
    if recipe.op == "source":
        return read_source(recipe)
    if recipe.op == "constant":
        content: Any = recipe.attrs[0]
        return np.frombuffer(content, recipe.dtype).reshape(recipe.shape)
    with np.errstate(all="ignore"):  # a model may well mean its infinities
        return np.asarray(STEPS[recipe.op](*arrays, *recipe.attrs))


def _no_source(recipe: Recipe) -> Array:
    raise AssertionError(f"{recipe} is a source")


def _ints(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(int(extent) for extent in shape)


def _with_extent(shape: tuple[int, ...], axis: int, extent: int) -> tuple[int, ...]:
    return (*shape[:axis], extent, *shape[axis + 1 :])
