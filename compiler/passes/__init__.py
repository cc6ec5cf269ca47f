"""From the graph to the program: patterns, folding, lowering, fusion and layout. None of it needs TVM."""

from .pipeline import lower

__all__ = ["lower"]
