"""The errors that users are meant to see: each has a place, a cause and a remedy."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 12


class Error(Exception):
    """A failure that the user can act on. The command line prints it without a traceback."""

    def __init__(self, cause: str, *, where: str | None = None, remedy: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.where = where
        self.remedy = remedy

    def __str__(self) -> str:
        text = f"{self.where}: {self.cause}" if self.where else self.cause
        return f"{text}\n{self.remedy}" if self.remedy else text


class ModelError(Error):
    """The model cannot be compiled as asked."""


class InputError(Error):
    """An input does not fit the model: its name, shape, type or values."""


class BundleError(Error):
    """A bundle, work folder or database is missing, stale or damaged."""


class DeviceError(Error):
    """There is no adapter, it lacks something that the bundle needs, or the GPU reported a failure."""


class OutOfMemoryError(DeviceError):
    pass


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return (", ".join(map(repr, names[:_MOST_LISTED])) or "none") + more


def suggest(kind: str, name: str, names: Iterable[str]) -> str:
    """The remedy for a mistyped `name` of this `kind`: the nearest of `names`, and what there is to choose from."""
    names = list(names)
    close = difflib.get_close_matches(str(name), names, n=1)
    return (f"did you mean {close[0]!r}? " if close else "") + f"its {kind}s are: {listed(names)}"


def find(kind: str, name: str, names: list[str]) -> int:
    if name not in names:
        raise InputError(f"the model has no {kind} {name!r}", remedy=suggest(kind, name, names))
    return names.index(name)
