"""What to say about a name that the model lacks."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_MOST_LISTED = 12


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return (", ".join(map(repr, names[:_MOST_LISTED])) or "none") + more


def suggest(kind: str, name: str, names: Iterable[str]) -> str:
    """The remedy for a mistyped `name` of this `kind`: the nearest of `names`, and what there is to choose from."""
    names = list(names)
    close = difflib.get_close_matches(str(name), names, n=1)
    return (f"did you mean {close[0]!r}? " if close else "") + f"its {kind}s are: {listed(names)}"
