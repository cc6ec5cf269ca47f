"""Names, sizes and tables as the terminal shows them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text


def printable(value: object, *, lines: bool = False) -> str:
    """`value` with its control characters spelled out, so that a name from a model cannot steer the terminal."""
    return "".join(c if c.isprintable() or (lines and c == "\n") else ascii(c)[1:-1] for c in str(value))


def text(value: object, style: str = "") -> Text:
    """`value` as plain text, which rich does not search for markup."""
    return Text(printable(value), style)


def first_few(shown: Sequence[str], total: int) -> str:
    return ", ".join([*shown, "..."] if total > len(shown) else shown)


def summary(command: str, message: str) -> Text:
    return Text.assemble((f"{command}: ", "bold green"), text(message))


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A column whose heading starts with `>` is aligned to the right."""
    result = Table(
        title=text(title, "bold") if title else None, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False
    )
    for column in columns:
        result.add_column(column.removeprefix(">"), justify="right" if column[:1] == ">" else "left", overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return result
