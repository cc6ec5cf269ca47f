"""What every source format is converted with: values, tensor operations, sizes, branches and loops."""

from .core import Builder
from .value import Value

__all__ = ["Builder", "Value"]
