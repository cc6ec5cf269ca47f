"""The options that say how pictures become tensors, and tensors pictures."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import click


def _numbers(_: click.Context, parameter: click.Parameter, text: str) -> tuple[float, ...]:
    try:
        values = tuple(float(part) for part in text.split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number, or numbers with commas between") from None
    if not all(map(math.isfinite, values)) or (parameter.name == "std" and 0 in values):
        raise click.BadParameter(f"{text!r} has a number that is not finite, or a deviation of zero")
    return values


def picture_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give the command the keyword `picture`, a `PictureOptions`."""

    @click.option(
        "--resize",
        type=click.Choice(["stretch", "crop"]),
        default="stretch",
        help="Fit a picture to its input by stretching it, or by cropping it to its centre.",
    )
    @click.option("--mean", default="0", metavar="R,G,B", callback=_numbers, help="Taken from levels of 0 to 1.")
    @click.option("--std", default="1", metavar="R,G,B", callback=_numbers, help="The levels are then divided by this.")
    @functools.wraps(command)
    def with_picture(*arguments: Any, resize: Any, mean: Any, std: Any, **keywords: Any) -> Any:
        from webgpu_compile.compiler.tools.tensors.pictures import PictureOptions

        return command(*arguments, picture=PictureOptions(resize, mean, std), **keywords)

    return with_picture
