"""Options that several commands take, and the forms of their values."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

ValueT = TypeVar("ValueT")
LARGEST_SIZE = 2**31 - 1


def parse_size(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text.strip()) or int(text) > LARGEST_SIZE:
        raise ValueError(f"{text!r} is not a whole number from 0 to {LARGEST_SIZE}")
    return int(text)


def parse_size_or_range(text: str) -> int | tuple[int, int]:
    if ".." not in text:
        return parse_size(text)
    low, high = map(parse_size, text.split("..", 1))
    if low > high:
        raise ValueError(f"the range {text} is empty")
    return low, high


def parse_shape(text: str) -> tuple[int, ...]:
    """`1x3x224x224`, `1,3,224,224`, or as Python prints a list or a tuple."""
    sizes = text.strip().strip("[]()").rstrip(", ")
    return tuple(map(parse_size, re.split(r"\s*[xX×,]\s*|\s+", sizes.strip()))) if sizes else ()


def assignments(
    parse: Callable[[str], ValueT], *, value_is_path: bool = False
) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], dict[str, ValueT]]:
    """A callback that makes a dict of a repeated `NAME=VALUE` option."""

    def convert(_: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, ValueT]:
        values: dict[str, ValueT] = {}
        for pair in pairs:
            name, equals, value = pair.partition("=") if value_is_path else pair.rpartition("=")
            if not (name and equals):
                raise click.BadParameter(f"{pair!r} is not of the form {parameter.metavar}")
            if name in values:
                raise click.BadParameter(f"{name!r} is given twice")
            try:
                values[name] = parse(value)
            except ValueError as error:
                raise click.BadParameter(str(error)) from None
        return values

    return convert


Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

at_option: Decorator = click.option(
    "--at",
    multiple=True,
    metavar="DIM=N",
    callback=assignments(parse_size),
    help="The size of a dynamic dimension. The sizes in use are printed.",
)
device_option: Decorator = click.option(
    "--device",
    metavar="D",
    help="A number or part of a name from `devices`, or `chromium`, `firefox` or `browser`.  [default: 0]",
)
function_option: Decorator = click.option(
    "--function", metavar="NAME", help="The bundle's function.  [default: main, or the only one]"
)
input_option: Decorator = click.option(
    "--input",
    "input_files",
    multiple=True,
    metavar="FILE.npz|NAME=FILE",
    help="Inputs, from .npz, .npy, .pb, .json or a picture. With none, they are seeded random ones.",
)
stand_in_option: Decorator = click.option(
    "--stand-in-weights",
    "stand_ins",
    is_flag=True,
    help="Use seeded weights of the real ones' shapes and ranges, where the model's file is absent.",
)
