"""Sizes and seeded random inputs for a function of a bundle, where the user gives none."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from webgpu_compile.runtime.bundle import Function, Input
from webgpu_compile.runtime.errors import InputError
from webgpu_compile.runtime.names import suggest

from .ir.recipes import Array

LARGEST_RANDOM_INPUT = 2**29  # elements: 2 GiB on the GPU


def choose_sizes(function: Function, at: Mapping[str, int]) -> dict[str, int]:
    """Every dimension of the inputs: as in `at`, or else at the typical size that `import` chose."""
    sizes = {dimension.name: dimension.typical for dimension in function.dimensions}
    for name in at:
        if name not in sizes:
            raise InputError(f"the model has no dynamic dimension {name!r}", remedy=suggest("dimension", name, sizes))
    return sizes | dict(at)


def shape_at(tensor: Input, sizes: Mapping[str, int]) -> tuple[int, ...]:
    for axis in tensor.shape:
        if isinstance(axis, str) and axis not in sizes:
            cause = f"its size {axis!r} follows from others, so it cannot be made up"
            raise InputError(cause, where=f"input {tensor.name!r}", remedy="give the inputs with --input")
    return tuple(sizes[axis] if isinstance(axis, str) else axis for axis in tensor.shape)


def random_inputs(function: Function, sizes: Mapping[str, int]) -> dict[str, Array]:
    return {each.name: _random(each, shape_at(each, sizes), seed) for seed, each in enumerate(needed_inputs(function))}


def needed_inputs(function: Function) -> list[Input]:
    """All but the seed, which the runtime makes up."""
    return [each for each in function.inputs if not each.is_seed]


def steering_value(tensor: Input, shape: tuple[int, ...]) -> Array:
    """For an input that steers shapes or branches: a scale of 1, or the branch that needs no cache."""
    return np.full(shape, tensor.dtype != "bool", tensor.dtype)


def _random(tensor: Input, shape: tuple[int, ...], seed: int) -> Array:
    if np.prod(shape, dtype=float) > LARGEST_RANDOM_INPUT:
        cause = f"its shape {list(shape)} is past the limit of {LARGEST_RANDOM_INPUT:,} random elements"
        raise InputError(cause, where=f"input {tensor.name!r}", remedy="give smaller sizes with --at")
    generator = np.random.default_rng(seed)
    if tensor.values:
        return steering_value(tensor, shape)
    if tensor.index_limit is not None:
        return generator.integers(0, max(tensor.index_limit, 1), shape).astype(tensor.dtype)
    if "mask" in tensor.name.lower():
        return np.ones(shape, tensor.dtype)
    if tensor.dtype == "bool":
        return np.asarray(generator.random(shape) < 0.5)
    if "int" in tensor.dtype:
        return generator.integers(1, 10, shape).astype(tensor.dtype)  # no zero, which a model may divide by
    if all(size == 1 for size in tensor.shape):  # a setting, such as a temperature or a probability
        return generator.uniform(0.5, 1, shape).astype(tensor.dtype)
    return generator.standard_normal(shape, np.float32).astype(tensor.dtype)
