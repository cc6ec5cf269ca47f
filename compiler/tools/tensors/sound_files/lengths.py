"""The error of a sound file whose length is not what it says."""

from webgpu_compile.runtime.errors import InputError


class LengthError(InputError):
    """It does not name the file yet."""


def cut_off(had: int, stated: int, unit: str) -> LengthError:
    return LengthError(f"it is cut off: it has {had:,} of {stated:,} {unit}", remedy="copy or save it again")
