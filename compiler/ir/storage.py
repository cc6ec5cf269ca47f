"""The room that elements take in each storage, and the check that a value fits float16."""

from __future__ import annotations

from typing import TypeVar

from . import expr
from .expr import Term
from .graph import word_type
from .program import STORAGE_BITS, Storage

LARGEST_FLOAT16 = 65504.0
FITS_FLOAT16 = "fits_float16"  # a function of the scalar language, which only `within_float16` applies

SizeT = TypeVar("SizeT", int, Term)


def word_storage(dtype: str) -> Storage:
    """The storage that holds a type a word an element."""
    word = word_type(dtype)
    return "float32" if word == "float32" else "uint32" if word == "uint32" else "int32"


def elements_per_word(storage: Storage) -> int:
    return 32 // STORAGE_BITS[storage]


def is_packed(storage: Storage) -> bool:
    return elements_per_word(storage) > 1


def words_for(elements: SizeT, storage: Storage) -> SizeT:
    """The words that hold so many elements."""
    count = elements_per_word(storage)
    return (elements + (count - 1)) // count


def within_float16(value: Term, fault: int) -> Term:
    """`value`; but the run ends in `fault` if it would not round to a finite float16. It costs a kernel no branch."""
    return expr.checked(value, expr.apply(FITS_FLOAT16, value), fault)
