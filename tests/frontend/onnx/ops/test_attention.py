"""Attention in ONNX's and onnxruntime's forms, and the fused layers around it."""

import numpy as np
import pytest

from tests.frontend.onnx.ops.checks import assert_row_is_refused, assert_row_matches, ints, row
from tests.support import compiled, one_node_model, random_array, random_inputs
from tests.support.reference import assert_close, reference_outputs

TOKENS = ("b", "s", 32)
SIZES = ({"b": 2, "s": 5, "p": 0}, {"b": 2, "s": 1, "p": 6})
PAST = ("b", 2, "p", 16)
TABLES = [function(random_array((20, 8))) for function in (np.cos, np.sin)]
POSITIONS = ints([0, 1, 2, 3, 4], [9, 3, 19, 0, 1])
FLAGS = ints([1, 1, 1, 0, 0], [0, 1, 1, 1, 1], dtype="int32")
VECTOR = random_array((32,))


def microsoft(op, inputs, initializers=None, sizes=SIZES[:1], **keywords):
    return row(op, inputs, initializers, sizes=sizes, domain="com.microsoft", **keywords)


@pytest.mark.parametrize(
    "case",
    [
        row(
            "Attention",
            [("b", 4, "s", 16), ("b", 2, "s", 16), ("b", 2, "s", 16), None, PAST, PAST],
            sizes=SIZES,
            is_causal=1,
            outputs=3,
            opset=23,
        ),
        row("Attention", [TOKENS] * 3 + [("b", 1, "s", "s")], q_num_heads=2, kv_num_heads=2, opset=23),
        row("Attention", [(1, 2, 3, "d")] * 3, opset=23),
        microsoft("MultiHeadAttention", [TOKENS] * 3 + [(96,), FLAGS, (1, 2, "s", "s")], num_heads=2),
        microsoft("MultiHeadAttention", [TOKENS] * 3 + [None, ints(3, 5, dtype="int32")], num_heads=2, scale=0.5),
        microsoft(
            "MultiHeadAttention",
            [TOKENS] * 3 + [None] * 3 + [PAST] * 2,
            sizes=SIZES,
            num_heads=2,
            unidirectional=1,
            outputs=3,
        ),
        microsoft("MultiHeadAttention", [TOKENS, ("b", 2, 7, 16), ("b", 2, 7, 16)], num_heads=2),
        microsoft("Attention", [TOKENS, random_array((32, 96)) / 6, (96,), FLAGS], num_heads=2),
        microsoft(
            "Attention",
            [TOKENS, random_array((32, 40)) / 6, (40,), ints(4, 5, 0, 2, dtype="int32")],
            num_heads=2,
            qkv_hidden_sizes=[16, 16, 8],
        ),
        microsoft(
            "Attention",
            [TOKENS, random_array((32, 96)) / 6, (96,), None, (2, *PAST)],
            sizes=SIZES,
            num_heads=2,
            unidirectional=1,
            outputs=2,
        ),
        microsoft("RotaryEmbedding", [TOKENS, POSITIONS], TABLES),
        microsoft("RotaryEmbedding", [("b", 3, "s", 16), ints(7)], TABLES, interleaved=1),
        microsoft("RotaryEmbedding", [("b", "s", 48), POSITIONS], TABLES, num_heads=2, rotary_embedding_dim=16),
        microsoft("SkipLayerNormalization", [TOKENS, (1, "s", 32)], [VECTOR, VECTOR + 1, VECTOR - 1], epsilon=1e-3),
        microsoft("SkipSimplifiedLayerNormalization", [TOKENS, TOKENS], [VECTOR]),
        row("SimplifiedLayerNormalization", [TOKENS], [VECTOR], epsilon=1e-2, opset=14),
        microsoft(
            "EmbedLayerNormalization",
            [POSITIONS.astype("int32"), FLAGS, (20, 32), (9, 32), (2, 32), (32,), (32,), FLAGS],
            outputs=3,
        ),
        microsoft("Gelu", [TOKENS]),
        microsoft("BiasGelu", [TOKENS], [VECTOR]),
        microsoft("FastGelu", [TOKENS], [VECTOR * 30]),
        microsoft("QuickGelu", [TOKENS], alpha=1.5),
        microsoft("FusedMatMul", [(4, 2, 3), (2, 5, 4)], transA=1, transBatchA=1, transB=1, alpha=0.5),
    ],
)
def test_matches_reference(case):
    assert_row_matches(case)


def test_a_mask_of_one_column_is_broadcast_in_opset_23():
    masked = one_node_model("Attention", [(1, 2, 3, 4)] * 3, [random_array((3, 1))], opset=23)
    feed = random_inputs(masked)
    with compiled(masked) as loaded:  # a softmax ignores what is added to a whole row
        expected = reference_outputs(one_node_model("Attention", [(1, 2, 3, 4)] * 3, opset=23), feed)
        assert_close(loaded.run(feed)["y"], expected["y"])


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (microsoft("RotaryEmbedding", [TOKENS, POSITIONS], TABLES, num_heads=2, rotary_embedding_dim=8), "columns"),
        (microsoft("RotaryEmbedding", [TOKENS, POSITIONS + 1], TABLES), "a position is out of range"),
        (microsoft("MultiHeadAttention", [TOKENS, *[("b", 7, 32)] * 2], num_heads=2, unidirectional=1), "line up"),
        (microsoft("MultiHeadAttention", [TOKENS] * 3, num_heads=3), "32 does not make 3 heads"),
        (microsoft("Attention", [TOKENS, (32, 96)], num_heads=2, do_rotary=1), "do_rotary is not supported"),
    ],
)
def test_is_refused(case, reason):
    assert_row_is_refused(case, reason)
