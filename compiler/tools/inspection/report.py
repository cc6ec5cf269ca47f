"""A report's parts, which the terminal and the page each show in their own way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import jinja2

from ..wording import byte_size

MOST_BARS = 10
Row = tuple[str | list[str], ...]  # a list is a cell of several lines, which may be shown in part


@dataclass(frozen=True)
class Chart:
    title: str
    bars: list[tuple[str, int, str]]  # a label, a value and the value as text

    @classmethod
    def of(cls, title: str, values: Mapping[str, int], *, in_bytes: bool = False) -> Chart:
        """The largest values first, and the smallest as one bar."""
        ordered = sorted(values.items(), key=lambda item: -item[1])
        if len(ordered) > MOST_BARS:
            rest = ordered[MOST_BARS - 1 :]
            ordered[MOST_BARS - 1 :] = [(f"{len(rest)} others", sum(value for _, value in rest))]
        return cls(title, [(label, value, byte_size(value) if in_bytes else f"{value:,}") for label, value in ordered])


@dataclass(frozen=True)
class Listing:
    title: str
    columns: tuple[str, ...]
    rows: list[Row]


@dataclass(frozen=True)
class Report:
    title: str
    facts: dict[str, str]
    charts: list[Chart]
    listings: list[Listing]
    data: dict[str, object]  # the same in full, for --json

    def save_html(self, path: Path) -> None:
        """One page with no script and nothing to fetch."""
        source = resources.files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(environment.from_string(source).render(report=self), "utf-8", errors="backslashreplace")
