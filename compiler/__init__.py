"""The compiler. `compile_model` and the module `onnx_backend` are public; the rest is private."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import compile_model

__all__ = ["compile_model"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command loads only the stages that it runs.
    if name == "compile_model":
        from .api import compile_model

        return compile_model
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
