"""What `build` and the reports need to know about parameters, without reading any."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping

from . import bits, recipes
from .program import STORAGE_BITS, Parameter


def weights_digest(parameters: Mapping[str, Parameter]) -> str:
    """Changes with any parameter's name, sources, steps or storage."""
    listing = sorted((name, each.recipe.digest, each.storage) for name, each in parameters.items())
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def parameter_bytes(parameter: Parameter) -> int:
    """Its size on the GPU, before padding."""
    return (parameter.recipe.size * STORAGE_BITS[parameter.storage] + 7) // 8


def stored_bytes(parameters: Mapping[str, Parameter]) -> int:
    return sum(map(parameter_bytes, parameters.values()))


def original_bytes(parameters: Mapping[str, Parameter]) -> int:
    """The size, in the model's own types, of the initializers and constants that the parameters are made from."""
    parts = recipes.ingredients(parameter.recipe for parameter in parameters.values())
    return sum(bits.byte_count(part.shape, part.dtype) for part in parts if not part.inputs)
