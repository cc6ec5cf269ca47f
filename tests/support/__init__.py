"""Build small ONNX models tersely, and compare the real pipeline's answers with onnxruntime's."""

from tests.support.commands import run_cli, run_process
from tests.support.models import model_from_text, one_node_model, random_array, random_inputs
from tests.support.reference import assert_close, assert_matches_reference, compiled, reference_outputs

__all__ = [
    "assert_close",
    "assert_matches_reference",
    "compiled",
    "model_from_text",
    "one_node_model",
    "random_array",
    "random_inputs",
    "reference_outputs",
    "run_cli",
    "run_process",
]
