"""Under fast math a driver may fold away whatever it can tell to be infinite or NaN, and any test for those."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

from tests.snapshots.test_snapshots import EXPECTED
from webgpu_compile.compiler import kernels
from webgpu_compile.compiler.ir import expr
from webgpu_compile.compiler.kernels.codegen.spelling import functions_called_by, literal

KERNELS = Path(kernels.__file__).parent
HIDING = "fn from_bits(bits: u32) -> f32 { return bitcast<f32>(hidden(bits)); }"
FOLDABLE = {
    "an infinity or NaN in plain sight": r"(?<!hidden\()(?<!from_bits\()\b0x[7f]f[8c]00000u",
    "a comparison with itself": r"(?:\(|[=,&|] |return )([a-z_][\w.]*) (?:==|!=|<=|>=) \1(?:[);,]| [&|])",
    "a negated comparison as a test for NaN": r"!\([^;{]*[<>]=? \d+\.\d",
    "a from_bits that hides nothing": rf"(?!{re.escape(HIDING)})fn from_bits",
}


def foldable(source):
    found = [name for name, pattern in FOLDABLE.items() if re.search(pattern, source)]
    if "fn hidden(" in source and "fn main(" in source and "hidden_zero = groups.z" not in source:
        found.append("a zero that is never hidden")
    return found


def test_no_template_or_shader_has_what_fast_math_folds():
    paths = [*KERNELS.rglob("*.wgsl"), *EXPECTED.rglob("*.wgsl")]
    assert len(paths) > 80
    assert {str(path): found for path in paths if (found := foldable(path.read_text("utf-8")))} == {}


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
def test_a_converters_mask_or_identity_is_hidden(value):
    text = literal(expr.const(value, "float32"))
    assert text == f"from_bits({int(np.float32(value).view('uint32')):#x}u)"
    assert any(HIDING in part for part in functions_called_by(text))


@pytest.mark.parametrize(
    "source",
    [
        "value = select(value, bitcast<f32>(0xff800000u), is_masked);",
        "return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;",
        "if (x != x) { return x; }",
        "if (!(temperature >= 0.0)) { return; }",
        "fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }",
        "fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; } fn main() {}",
    ],
)
def test_the_check_can_fail(source):
    assert len(foldable(source)) == 1
