"""Everything that touches TVM: writing Relax, legalising it to TIR, and reading TIR into the scalar language."""

import sys

# TVM's FFI loads torch wherever that is installed, which costs seconds and memory, for tensors that we never pass.
if "torch" not in sys.modules:
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        import tvm.relax  # noqa: F401
    finally:
        del sys.modules["torch"]
