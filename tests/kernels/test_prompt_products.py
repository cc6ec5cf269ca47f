"""Many rows times a weight of 4 bits in float16, and operands that float16 cannot hold, against numpy in float64."""

import dataclasses

import numpy as np
import pytest

from benchmarks.decoder_files import Architecture, onnx_decoder
from tests.kernels.products import Matmul
from tests.kernels.test_attention import attention
from tests.kernels.test_half_products import blocking, in_halves, planned, stored
from tests.kernels.test_matvec import quantized_product
from tests.support import compiled
from tests.support.plans import run_plan
from tests.support.reference import assert_close, reference_outputs
from webgpu_compile.compiler.kernels import registry
from webgpu_compile.compiler.kernels.family import Workload
from webgpu_compile.compiler.kernels.quantized.paired import Paired
from webgpu_compile.compiler.target import DEFAULT


def pairs(*values):
    return "quantized_paired", dict(zip(Paired.knobs, values, strict=True))


def unchecked(kernel):
    return dataclasses.replace(kernel, half_products=True, may_exceed_halves=True)


def assert_rows_close(found, expected):
    """Each by its own size, so that a huge row hides nothing."""
    sizes = abs(expected).max(axis=-1, keepdims=True)
    np.testing.assert_allclose(found / sizes, expected / sizes, rtol=0, atol=3e-3)


@pytest.mark.parametrize(("dtype", "sizes", "halves", "choice", "through_tint"), [
    ("uint4", (70, 208, 44), {"in3"}, pairs(8, 8, 4, 4, 32, 1), False),
    ("int4", (37, 336, 132), {"in0"}, pairs(8, 8, 2, 8, 64, 2), False),
    ("int4", (45, 96, 36), {"in0", "in3"}, pairs(16, 8, 2, 4, 32, 3), True),
    ("uint4", (70, 208, 44), {"in3"}, ("matrices", blocking(2, 2, 1, 2, 4, 1, 2)), True),
    ("int4", (37, 112, 20), set(), ("matrices", blocking(2, 1, 2, 1, 2, 2, 1)), True),
])  # fmt: skip
def test_products_with_huge_and_tiny_rows(dtype, sizes, halves, choice, through_tint, request):
    kernel, arrays, weights = quantized_product(dtype, *sizes, halves)
    kernel, a = unchecked(kernel), arrays["in0"]
    plan = planned(choice[0], kernel, choice[1])
    device = request.getfixturevalue("featured_trials") if through_tint else None
    huge = a.copy()
    huge[3] *= 9000  # its sums overflow
    huge[-1, 17] = 6e4 if "in0" in halves else -3e7
    for rows in (a, huge, a * a.dtype.type(1e-6 if choice[0] != "matrices" and "in0" in halves else 1)):
        assert_rows_close(run_plan(plan, arrays | {"in0": rows}, None, device)["out0"], rows.astype(float) @ weights)


@pytest.mark.parametrize("transposed", ["", "o"])
def test_a_left_operand_beyond_float16_on_matrices(transposed, featured_trials):
    case = Matmul(2, 37, 22, 70, transposed, weights="float16")
    kernel = unchecked(case.kernel())
    arrays, expected = case.data({})
    turned = np.matrix_transpose if transposed else np.asarray
    expected = turned(expected)
    expected[1, 30] += (1e6 - arrays["a"][1, 30, 69]) * arrays["b"].reshape(2, 70, 22)[1, 69].astype(float)
    arrays["a"][1, 30, 69] = 1e6
    found = run_plan(planned("matrices", kernel, blocking(2, 1, 1, 1, 2, 1, 1)), arrays, None, featured_trials)
    assert_rows_close(turned(found["out"]), expected)
    rounding = {each.family.name for each in registry.candidates(Workload(kernel, DEFAULT)) if each.features}
    assert rounding <= {"matrices"}


def test_queries_beyond_float16_on_matrices(featured_trials):
    case = attention(1, 2, 21, 45, 8, causal_offset=24, scale=2.0**-2)
    kernel = unchecked(in_halves(case.work.kernel))
    attrs = kernel.attrs | {"scale": 2.0**-20}
    kernel = dataclasses.replace(kernel, attrs=attrs, buffers=kernel.buffers | {"in0": "float32"})
    plan = planned("attention_in_matrices", kernel, {"parts": 2, "own": 1, "tile": 16, "splits": 2})
    arrays = stored(case.buffers | {"in0": case.buffers["in0"] * 2**18}, kernel)
    found = run_plan(plan, arrays, None, featured_trials)["out0"]
    np.testing.assert_allclose(found.reshape(case.expected.shape), case.expected, rtol=0, atol=0.02)


def test_every_product_of_a_float16_decoder_may_multiply_in_float16():
    model = onnx_decoder(Architecture(width=128, inner=256, heads=2, key_heads=1, layers=1, vocabulary=64, context=256))
    ids = np.random.default_rng(0).integers(0, 64, (1, 130))
    caches = {each.name: np.zeros((1, 1, 0, 64), "float16") for each in model.graph.input[2:]}
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    with compiled(model, state=True, gpu_classes="discrete") as loaded:
        assert all(each.half_products for each in loaded.description.kernels if each.kind in ("matmul", "attention"))
        assert_close(loaded.run(inputs)["logits"], reference_outputs(model, inputs | caches)["logits"], atol=2e-2)
