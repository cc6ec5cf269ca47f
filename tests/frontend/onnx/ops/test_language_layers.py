"""onnxruntime's mixtures of experts, linear attention, and quantised layers of language models."""

import json

import numpy as np
import pytest

from tests.frontend.onnx.ops.checks import assert_row_is_refused, assert_row_matches, ints, row
from tests.support import assert_matches_reference, compiled, model_from_text, one_node_model, random_array
from tests.support.reference import assert_close, reference_outputs
from webgpu_compile.compiler import compile_model

MS = "com.microsoft"
TOKENS = ({"t": 5}, {"t": 1})
ROUTED = [("t", 32), ("t", 4)]


def microsoft(op, inputs, initializers=None, sizes=TOKENS, **keywords):
    return row(op, inputs, initializers, sizes=sizes, domain=MS, atol=1e-4, **keywords)


def weight(*shape):
    return random_array(shape) / 4


def octets(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype("uint8")


def steps(*shape):
    return abs(random_array(shape)) / 32 + np.float32(0.01)


def experts(fused=1):
    return [weight(4, 64 * fused, 32), weight(4, 64 * fused), weight(4, 32, 64), weight(4, 32)]


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.702, "activation_beta": 1.0}
NORMALIZED = {"k": 2, "normalize_routing_weights": 1}


@pytest.mark.parametrize("case", [
    microsoft("MoE", ROUTED, experts(), k=3, activation_type="gelu"),
    microsoft("MoE", [(1, "t", 32), ROUTED[1]], experts(2), swiglu_limit=1.0, **SWIGLU, **NORMALIZED),
    microsoft("QMoE", ROUTED, [octets(4, 128, 32), steps(4, 128) / 16, None, octets(4, 32, 64), steps(4, 32) / 16],
              expert_weight_bits=8, **SWIGLU, **NORMALIZED),
    microsoft("QMoE", ROUTED, [octets(4, 128, 16), steps(4, 128, 2), weight(4, 128), octets(4, 32, 32), steps(4, 32, 4),
                               weight(4, 32), None, None, None, octets(4, 128, 1), octets(4, 32, 2)],
              block_size=16, **SWIGLU, **NORMALIZED),
    microsoft("QMoE", ROUTED, [octets(4, 128, 16), steps(4, 128), None, octets(4, 32, 32), steps(4, 32), *[None] * 4,
                               octets(4, 64), octets(4, 16), None, steps(5, 4)],
              sizes=TOKENS[:1], **SWIGLU, **NORMALIZED),
    microsoft("CausalConvWithState", [(2, 6, "t")], [weight(6, 1, 4), weight(6)], activation="silu", outputs=2),
    microsoft("CausalConvWithState", [(2, "t", 2, 3), (6, 1, 3), None, (2, 4, 2, 3)],
              channels_last=1, dilation=2, outputs=2),
    microsoft("LinearAttention", [(2, "t", 8), (2, "t", 8), (2, "t", 12), (2, 4, 4, 3), (2, "t", 4), (2, "t", 4)],
              q_num_heads=2, kv_num_heads=4, outputs=2),
    microsoft("LinearAttention", [(1, 3, 16), (1, 3, 8), (1, 3, 6), None, (1, 3, 8)],
              q_num_heads=4, kv_num_heads=2, update_rule="gated", scale=0.3, outputs=2),
    microsoft("MatMulBnb4", [(2, "t", 64)], [octets(256), steps(16)], K=64, N=8, block_size=32, quant_type=1),
    microsoft("QAttention", [octets(2, 5, 8), octets(8, 24).view("int8"), weight(24), np.float32(0.02), steps(24) / 4,
                             ints(5, 3, dtype="int32"), octets(), None, (2, 2, 2, 0, 4)], num_heads=2, outputs=2),
    microsoft("QAttention", [octets(2, 5, 8)], [octets(8, 24), weight(24), np.float32(0.02), np.float32(0.004), None,
                             np.uint8(120), np.uint8(131), weight(2, 2, 2, 3, 4)],
              num_heads=2, unidirectional=1, outputs=2),
])  # fmt: skip
def test_matches_reference(case):
    assert_row_matches(case)


def test_bnb4_untransposed_with_blocks_that_span_rows():
    """onnxruntime on the CPU ignores transB, so it only supplies the weights."""
    weights, attributes = [octets(74), steps(10)], {"K": 21, "N": 7, "block_size": 16, "quant_type": 0, "domain": MS}
    forward = one_node_model("MatMulBnb4", [(21, 21)], weights, **attributes)
    matrix, x = reference_outputs(forward, {"x": np.eye(21, dtype="float32")})["y"].T, random_array((3, 7))
    with compiled(one_node_model("MatMulBnb4", [x], weights, transB=0, **attributes)) as loaded:
        assert_close(loaded.run({"x": x})["y"], x @ matrix)


def test_experts_with_a_third_projection():
    """onnxruntime has these, Mixtral's, only for CUDA."""
    gate, _, down, _ = experts()
    up = gate[::-1, ::-1].copy()
    model = one_node_model("MoE", ROUTED, [gate, None, down, None, up], domain=MS, activation_type="silu", **NORMALIZED)
    x, logits = random_array((5, 32)), random_array((5, 4))
    gates = np.einsum("tk,enk->ten", x, gate)
    answers = np.einsum("ten,ekn->tek", gates / (1 + np.exp(-gates)) * np.einsum("tk,enk->ten", x, up), down)
    shares = np.exp(logits) * (logits >= np.sort(logits)[:, -2:-1])
    expected = np.einsum("te,tek->tk", shares / shares.sum(1, keepdims=True), answers)
    for options, tolerance in (({}, 1e-4), ({"precision": "f16"}, 2e-2)):
        with compiled(model, **options) as loaded:
            assert_close(loaded.run({"x": x, "x1": logits})["y"], expected, atol=tolerance)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (microsoft("MoE", ROUTED, experts(), sizes=TOKENS[:1], k=2, use_sparse_mixer=1), "use_sparse_mixer is not"),
        (microsoft("MoE", ROUTED, experts(), sizes=TOKENS[:1], k=5), "it has 4 experts"),
    ],
)
def test_is_refused(case, reason):
    assert_row_is_refused(case, reason)


@pytest.mark.parametrize(
    "body",
    [
        """table = Reshape(levels, flat)
        h = com.microsoft.GatherBlockQuantized <block_size = 32> (table, ids, scales, zeros)
        y = com.microsoft.MatMulNBits <K = 64, N = 1000, block_size = 32> (h, levels, scales, zeros)""",
        """bytes = Reshape(levels, flat)
        table = DequantizeLinear <block_size = 16> (bytes, scales)
        h = Gather(table, ids)
        turned = Transpose(table)
        y = MatMul(h, turned)""",
    ],
    ids=["nbits", "dequantize"],
)
def test_a_quantized_embedding_that_is_also_the_last_layer_is_stored_once(body, tmp_path):
    weights = {"levels": octets(1000, 2, 16), "scales": steps(1000, 2) / 8, "zeros": octets(1000, 1)}
    model = model_from_text(f"(int64[n] ids) => (y) {{ {body} }}", flat=ints(1000, 32), **weights)
    assert_matches_reference(model, {"ids": ints(0, 999, 17)}, atol=1e-4)
    compile_model(model, tmp_path / "dist", db=tmp_path / "none.jsonl")
    shards = json.loads((tmp_path / "dist/ndarray-cache.json").read_text())["records"]
    assert sum(shard["nbytes"] for shard in shards) < sum(each.nbytes for each in weights.values()) + 1024
