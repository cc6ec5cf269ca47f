"""Seeded random inputs for a function of a bundle, where the user gives none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path

import msgspec
import numpy as np

from webgpu_compile.runtime.bundle import Count, Function, Input, read_description
from webgpu_compile.runtime.errors import InputError

from ...devices.browser.model import pack_inputs
from ...ir.recipes import Array
from .sample_sizes import Guess, SizeFinder

LARGEST_RANDOM_INPUT = 2**29  # elements: 2 GiB on the GPU


def needed_inputs(function: Function) -> list[Input]:
    """All but the seed and those with a default, which the runtime supplies."""
    return [each for each in function.inputs if not each.is_seed and each.default is None]


def random_inputs(function: Function, guess: Guess) -> dict[str, Array]:
    return {
        each.name: _random(each, guess.shape(each), seed) if (values := guess.values(each)) is None else values
        for seed, each in enumerate(needed_inputs(function))
    }


def plainer_inputs(function: Function, inputs: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """What to try if a kernel refuses random `inputs`, as it may an index, a length or the cast of a NaN."""
    free = {each.name: inputs[each.name] for each in needed_inputs(function) if not (each.values or each.likely_value)}
    fractions = {name: np.abs(np.tanh(each)) for name, each in free.items() if each.dtype.kind == "f"}
    integers = [name for name, each in free.items() if each.dtype.kind in "iu" and "mask" not in name.lower()]
    lengths = {size for each in inputs.values() for size in each.shape}
    steering = [inputs[each.name] for each in needed_inputs(function) if each.values and "int" in each.dtype]
    lengths.update(int(each.item()) for each in steering if each.size == 1)
    numbers = dict.fromkeys([1, 0, *(size - less for size in sorted(lengths, reverse=True) for less in (0, 1))])
    if fractions:
        yield {**inputs, **fractions}
    for names in dict.fromkeys([*((name,) for name in integers), tuple(integers)] if integers else []):
        for number in numbers:
            filled = {name: np.full(inputs[name].shape, number).astype(inputs[name].dtype) for name in names}
            yield {**inputs, **fractions, **filled}


def inputs_for_page(folder: Path, request: bytes) -> dict[str, object]:
    """For `serve`: the inputs that `run` would try after so many refusals, if any are left, and their sizes."""
    try:
        name, at, refusals = msgspec.json.decode(request, type=tuple[str, dict[str, Count], Count])
    except msgspec.DecodeError as error:
        raise InputError("a size is not a whole number in range", remedy="set another") from error
    description = read_description(folder)
    function = description.function(name)
    guess = SizeFinder(folder, description, function).find(at)
    first = random_inputs(function, guess)
    inputs = next(islice(chain([first], plainer_inputs(function, first)), refusals, None), None)
    return {"sizes": list(guess.sizes.items()), "inputs": None if inputs is None else pack_inputs(function, inputs)}


def _random(tensor: Input, shape: tuple[int, ...], seed: int) -> Array:
    if np.prod(shape, dtype=float) > LARGEST_RANDOM_INPUT:
        cause = f"its shape {list(shape)} is past the limit of {LARGEST_RANDOM_INPUT:,} random elements"
        raise InputError(cause, where=f"input {tensor.name!r}", remedy="give smaller sizes with --at")
    generator = np.random.default_rng(seed)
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
