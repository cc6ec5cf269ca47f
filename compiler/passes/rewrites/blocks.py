"""Block-wise quantisation of a weight to the nearest level, as recipes: `weight = (levels - zeros) * scales`."""

from __future__ import annotations

from dataclasses import dataclass

from ...ir import recipes
from ...ir.recipes import Recipe, apply, cast, constant

BLOCK = 32


@dataclass(frozen=True)
class Blocks:
    """`levels` has the weight's shape. Along the quantised axis, `scales` and `zeros` have one element a block."""

    levels: Recipe
    scales: Recipe  # float32: in float16, those of small weights would be subnormal, which GPUs may flush to zero
    zeros: Recipe | None


def quantize(weight: Recipe, axis: int, bits: int) -> Blocks:
    """8 bits are symmetric. 4 bits have too few levels to waste any, so each block has a zero point."""
    before, extent, after = weight.shape[:axis], weight.shape[axis], weight.shape[axis + 1 :]
    count = -(-extent // BLOCK)
    padded = (*before, count * BLOCK, *after)
    blocked = recipes.reshape(recipes.pad(cast(weight, "float32"), padded), (*before, count, BLOCK, *after))
    low = apply("minimum", recipes.reduce("minimum", blocked, [axis + 1]), _number(0))
    high = apply("maximum", recipes.reduce("maximum", blocked, [axis + 1]), _number(0))

    def a_block(recipe: Recipe) -> Recipe:
        return recipes.reshape(recipe, (*before, count, *after))

    def an_element(recipe: Recipe) -> Recipe:
        return recipes.take_slice(recipes.reshape(recipe, padded), axis, 0, extent)

    if bits == 8:
        scales = _step_size(apply("maximum", high, apply("negative", low)), 127)
        return Blocks(an_element(cast(_nearest(blocked, scales), "int8")), a_block(scales), None)
    scales = _step_size(apply("subtract", high, low), 15)
    zeros = _nearest(apply("negative", low), scales)
    levels = apply("minimum", apply("add", _nearest(blocked, scales), zeros), _number(15))
    return Blocks(an_element(cast(levels, "uint4")), a_block(scales), a_block(cast(zeros, "uint4")))


def dequantize(blocks: Blocks, axis: int) -> Recipe:
    """The float32 values that the blocks stand for."""

    def an_element(recipe: Recipe) -> Recipe:
        before, (count, *after) = recipe.shape[:axis], recipe.shape[axis:]
        repeated = recipes.broadcast(
            recipes.reshape(recipe, (*before, count, 1, *after)), (*before, count, BLOCK, *after)
        )
        whole = recipes.reshape(repeated, (*before, count * BLOCK, *after))
        return recipes.take_slice(whole, axis, 0, blocks.levels.shape[axis])

    levels = cast(blocks.levels, "float32")
    if blocks.zeros is not None:
        levels = apply("subtract", levels, an_element(cast(blocks.zeros, "float32")))
    return apply("multiply", levels, an_element(blocks.scales))


def _step_size(span: Recipe, steps: int) -> Recipe:
    return apply("maximum", apply("divide", span, _number(steps)), _number(2.0**-126))  # a block may be all zeros


def _nearest(values: Recipe, scales: Recipe) -> Recipe:
    return apply("rint", apply("divide", values, scales))


def _number(value: float) -> Recipe:
    return constant(value, "float32")
