"""Quantised ONNX operators on real kernels, beside onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from tests.support import (
    assert_close,
    assert_matches_reference,
    compiled,
    model_from_text,
    one_node_model,
    random_array,
    reference_outputs,
)
from webgpu_compile.runtime.errors import InputError, ModelError

MS = "com.microsoft"


def levels(shape, dtype, seed=0):
    """Integers over the whole range of the type."""
    low, high = {"int4": (-8, 8), "uint4": (0, 16), "int8": (-128, 128), "uint8": (0, 256), "int16": (-999, 999)}[dtype]
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape)).astype(dtype)


def scales(shape, dtype="float32"):
    return np.asarray(np.random.default_rng(shape).uniform(0.01, 0.05, shape)).astype(dtype)


def check(op, inputs, weights=None, *, atol=None, **attributes):
    model = one_node_model(op, inputs, weights, **attributes)
    fed = [value for value in inputs if value is not None]
    return assert_matches_reference(model, {v.name: a for v, a in zip(model.graph.input, fed, strict=True)}, atol=atol)


GRANULARITIES = [((), {}), ((70,), {"axis": 0}), ((19,), {"axis": -1}), ((3, 19), {"axis": 0, "block_size": 32})]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("shape, attributes", GRANULARITIES[::3])
def test_quantize_rounds_halves_to_even_and_saturates(dtype, shape, attributes):
    x = (np.arange(70 * 19, dtype=np.float32).reshape(70, 19) - 665) ** 3 / 8
    check("QuantizeLinear", [x], [np.full(shape, 0.25, np.float32), levels(shape, dtype)], **attributes)


@pytest.mark.parametrize("dtype", ["int8", "uint4", "int4"])
@pytest.mark.parametrize("shape, attributes", GRANULARITIES)
def test_dequantized_weights_in_a_product(dtype, shape, attributes):
    written = ", ".join(f"{name} = {value}" for name, value in ({"axis": 1} | attributes).items())
    text = f"(float[5,70] x) => (y) {{ w = DequantizeLinear<{written}>(q, s, z) y = MatMul(x, w) }}"
    assert_matches_reference(model_from_text(text, q=levels((70, 19), dtype), s=scales(shape), z=levels(shape, dtype)))


def test_qdq_convolution_with_weights_quantized_in_the_graph():
    text = """(float[1,8,9,9] x) => (y) {
        xq = QuantizeLinear(x, xs, xz) xd = DequantizeLinear(xq, xs, xz)
        wq = QuantizeLinear<axis = 0>(w, ws, wz) wd = DequantizeLinear<axis = 0>(wq, ws, wz)
        bd = DequantizeLinear<axis = 0>(b, ws)
        y = Conv<pads = [1, 1, 1, 1]>(xd, wd, bd)
    }"""
    weights = {"w": random_array((12, 8, 3, 3)), "ws": scales((12,)), "wz": np.zeros(12, np.int8)}
    others = {"xs": np.float32(1 / 32), "xz": np.uint8(120), "b": np.arange(12, dtype=np.int32) * 99}
    assert_matches_reference(model_from_text(text, **weights, **others))


@pytest.mark.parametrize("code", ["INT4", "UINT2", "FLOAT8E4M3FN", "FLOAT8E5M2", "FLOAT4E2M1"])
def test_narrow_types_between_quantize_and_dequantize(code):
    text = f"""(float[999] x) => (y) {{
        q = QuantizeLinear<output_dtype = {getattr(TensorProto, code)}>(x, s) y = DequantizeLinear(q, s)
    }}"""
    model = model_from_text(text, opset=25, s=np.float32(0.5))
    x = np.float32(np.arange(-499, 500) ** 3 / 2**12)
    with compiled(model) as loaded:
        np.testing.assert_array_equal(loaded.run({"x": x})["y"], ReferenceEvaluator(model).run(None, {"x": x})[0])


def test_dynamic_quantization_of_any_range_and_size():
    model = one_node_model("DynamicQuantizeLinear", [("n",)], outputs=3)
    wide = np.float32(np.arange(100_003) % 256 - 100)
    arrays = [wide, wide[:256] + 100, wide[:256] - 155, np.zeros(3), np.float32([255]), np.append(wide[:99] * 0, 510)]
    assert_matches_reference(model, *({"x": np.float32(array)} for array in arrays))


def test_dynamic_quantization_rounds_near_ties_as_a_cpu_does():
    model = one_node_model("DynamicQuantizeLinear", [(512,)], outputs=3)
    arrays = [np.float32(np.linspace(-size, size, 511)[[0, *range(511)]]) for size in np.geomspace(1e-3, 1e3, 40)]
    with compiled(model) as loaded:
        for x in arrays:
            np.testing.assert_equal(list(loaded.run({"x": x}).values()), ReferenceEvaluator(model).run(None, {"x": x}))


@pytest.mark.parametrize("as_weight", [True, False])
@pytest.mark.parametrize("a, a_type, b, b_type, b_zero", [
    ((3, 21), "uint8", (21, 5), "int8", ()),
    ((2, 33, 64), "uint8", (64, 68), "uint8", (68,)),
    ((1, 130), "int8", (130, 7), "int8", None),
    ((2, 1, 4, 9), "uint8", (3, 9, 6), "uint8", ()),
])  # fmt: skip
def test_matmul_integer(a, a_type, b, b_type, b_zero, as_weight):
    operands = [levels(a, a_type), levels(b, b_type), levels((), a_type, 1)]
    operands += [] if b_zero is None else [levels(b_zero, b_type, 2)]
    check("MatMulInteger", *((operands[:1], operands[1:]) if as_weight else (operands,)))


def test_matmul_integer_is_exact_past_float32_and_takes_a_zero_point_a_row():
    a, b, zero = levels((3, 4099), "uint8") | 0xE0, levels((4099, 5), "uint8") | 0xE0, np.uint8([0, 3, 200])
    expected = (a.astype(np.int64) - zero[:, None]) @ b
    assert (expected.astype(np.float32) != expected).any()
    with compiled(one_node_model("MatMulInteger", [a], [b, zero])) as loaded:
        np.testing.assert_array_equal(loaded.run({"x": a})["y"], expected)


def test_dynamically_quantized_layer_with_dynamic_sizes():
    text = """(float[batch,tokens,40] x) => (y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, zero, wz) real = Cast<to = 1>(sums)
        both = Mul(scale, ws) scaled = Mul(real, both) biased = Add(scaled, bias) y = Add(biased, x)
    }"""
    weights = {"w": levels((40, 40), "int8"), "wz": np.zeros(40, np.int8), "ws": scales((40,)), "bias": scales((40,))}
    feeds = [{"x": random_array((*sizes, 40))} for sizes in ((1, 1), (2, 37))]
    assert_matches_reference(model_from_text(text, **weights), *feeds)


CONVOLUTIONS = [
    ((2, 3, 9, 8), (5, 3, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
    ((1, 16, 20), (12, 8, 3), {"group": 2, "dilations": [2], "pads": [2, 2]}),
    ((1, 6, 7, 7), (12, 1, 3, 3), {"group": 6, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ((1, 8, 4, 4, 4), (4, 8, 1, 2, 1), {}),
]


@pytest.mark.parametrize("as_weight", [True, False])
@pytest.mark.parametrize("x, w, attributes", CONVOLUTIONS)
def test_conv_integer(x, w, attributes, as_weight):
    operands = [levels(x, "uint8"), levels(w, "uint8"), np.uint8(77), np.uint8(131)]
    check("ConvInteger", *((operands[:1], operands[1:]) if as_weight else (operands,)), **attributes)


def test_conv_integer_with_signed_weights():
    check("ConvInteger", [levels((2, 3, 9, 8), "uint8")], [levels((5, 3, 3, 3), "int8"), np.uint8(77), np.int8(-5)])


# Scales are powers of two, so that no rounding differs between the two sides.
IN, OTHER, OUT = ([np.float32(scale), np.uint8(zero)] for scale, zero in ((1 / 16, 120), (1 / 64, 131), (1 / 2, 99)))
X, W = levels((2, 6, 5, 5), "uint8"), levels((30, 7), "int8")
W_PARAMETERS = [np.float32(2.0 ** -np.arange(3, 10)), np.zeros(7, np.int8)]
BIAS = np.arange(7, dtype=np.int32) * 321


@pytest.mark.parametrize("op, inputs, weights, attributes", [
    ("QLinearMatMul", [X.reshape(2, 5, 30)], [*IN, W, *W_PARAMETERS, *OUT], {}),
    ("QLinearConv", [X], [*IN, levels((7, 6, 3, 3), "int8"), *W_PARAMETERS, *OUT, BIAS], {"pads": [1] * 4}),
    ("QGemm", [X.reshape(10, 30)], [*IN, W.T, *W_PARAMETERS, BIAS, *OUT], {"transB": 1, "domain": MS}),
    ("QGemm", [X.reshape(30, 10)], [*IN, W, *W_PARAMETERS], {"transA": 1, "alpha": 0.5, "domain": MS}),
    ("QLinearAdd", [X], [*IN, X[0, :, :1], *OTHER, np.float32(1 / 64), np.uint8(3)], {"domain": MS}),
    ("QLinearMul", [X], [*IN, X[::-1], *OTHER, np.float32(1 / 8), np.uint8(128)], {"domain": MS}),
    ("QLinearSigmoid", [X], [*IN, np.float32(1 / 256), np.uint8(0)], {"domain": MS}),
    ("QLinearLeakyRelu", [X], [*IN, *OTHER], {"alpha": 0.25, "domain": MS}),
    ("QLinearGlobalAveragePool", [X], [*IN, *OTHER], {"domain": MS}),
    ("QLinearGlobalAveragePool", [X[:, :5]], [*IN, *OTHER], {"channels_last": 1, "domain": MS}),
    ("QLinearAveragePool", [X], [*IN, *OTHER], {"kernel_shape": [3, 3], "domain": MS}),
    ("QLinearSoftmax", [X], [*IN, np.float32(1 / 256), np.uint8(0)], {"axis": 1, "opset_attribute": 13, "domain": MS}),
    ("QLinearConcat", [*OTHER, X, *IN, X, *OTHER], [], {"axis": 1, "domain": MS}),
    ("QLinearWhere", [X > 99, X], [*IN, X[::-1], *OTHER, *OTHER], {"domain": MS}),
    ("DynamicQuantizeMatMul", [random_array((3, 30))], [W, *W_PARAMETERS, np.float32(BIAS)], {"domain": MS}),
    ("MatMulIntegerToFloat", [X.reshape(10, 30)], [W, IN[0], W_PARAMETERS[0], IN[1]], {"domain": MS}),
], ids=lambda value: value if isinstance(value, str) else "")  # fmt: skip
def test_quantized_operators(op, inputs, weights, attributes):
    model = one_node_model(op, inputs, weights, **attributes)
    for attribute in model.graph.node[0].attribute:
        attribute.name = attribute.name.removesuffix("_attribute")
    assert_matches_reference(model, {value.name: a for value, a in zip(model.graph.input, inputs, strict=True)})


@pytest.mark.parametrize("rows, k, n, bits, block, zeros, dtype", [
    (1, 96, 40, 4, 32, "packed", "float32"),  # an odd number of zero points a row
    (9, 70, 13, 4, 16, None, "float32"),  # the last block is not full
    (3, 64, 36, 4, 32, "float", "float32"),
    (3, 128, 12, 8, 64, "packed", "float32"),
    (3, 128, 36, 2, 32, None, "float32"),
    (5, 64, 40, 4, 32, "packed", "float16"),
])  # fmt: skip
@pytest.mark.parametrize("as_weight", [True, False])
def test_matmul_nbits(rows, k, n, bits, block, zeros, dtype, as_weight):
    count = -(-k // block)
    zero_points = {"packed": levels((n, -(-count * bits // 8)), "uint8"), "float": scales((n, count)) * 200, None: None}
    weights = [levels((n, count, block * bits // 8), "uint8"), scales((n * count,), dtype), zero_points[zeros]]
    operands = [random_array((2, rows, k), dtype), *weights, None, random_array((n,), dtype)]
    split = 1 if as_weight else 2
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block}
    check("MatMulNBits", operands[:split], operands[split:], domain=MS, atol=None if bits < 8 else 1e-4, **attributes)


@pytest.mark.parametrize("data, zeros, shape, attributes", [
    (levels((50, 48), "int4"), levels((50, 3), "int4"), (50, 3), {}),
    (levels((50, 48), "uint4"), None, (4, 48), {"quantize_axis": 0, "gather_axis": 1}),
    (levels((50, 24), "uint8"), levels((50, 2), "uint8"), (50, 3), {}),
    (levels((50, 24), "uint8"), None, (50, 3), {}),
    (levels((50, 48), "uint8"), None, (50, 3), {"bits": 8}),
])  # fmt: skip
def test_gather_block_quantized(data, zeros, shape, attributes):
    written = ", ".join(f"{name} = {value}" for name, value in ({"block_size": 16} | attributes).items())
    operands = "data, ids, s" if zeros is None else "data, ids, s, z"
    text = f"(int64[2,2] ids) => (y) {{ y = com.microsoft.GatherBlockQuantized<{written}>({operands}) }}"
    model = model_from_text(text, data=data, s=scales(shape), z=zeros)
    assert_matches_reference(model, {"ids": np.int64([[0, 47], [-1, 13]])})


def test_a_quantized_embedding_checks_its_indices():
    text = "(int64[1] ids) => (y) { y = com.microsoft.GatherBlockQuantized<block_size = 16>(data, ids, s) }"
    model = model_from_text(text, data=levels((50, 48), "int4"), s=scales((50, 3)))
    with compiled(model) as loaded, pytest.raises(InputError, match="out of range"):
        loaded.run({"ids": np.int64([50])})


NBITS = {"K": 32, "N": 4, "block_size": 32, "domain": MS}


@pytest.mark.parametrize("op, inputs, weights, attributes, message", [
    ("DequantizeLinear", [W], [scales((5,))], {}, "sizes of its scale"),
    ("DequantizeLinear", [W], [scales((3, 7))], {"axis": 0, "block_size": 16}, "sizes of its scale"),
    ("QuantizeLinear", [(4,)], [scales(())], {"output_dtype": TensorProto.FLOAT8E5M2, "saturate": 0}, "saturate=0"),
    ("MatMulInteger", [W], [W], {}, "inner sizes"),
    ("MatMulInteger", [W.T], [W, None, W[0, :3]], {}, "zero point"),
    ("MatMulNBits", [(1, 32)], [levels((4, 1, 12), "uint8"), scales((4,))], {**NBITS, "bits": 3}, "3 bits"),
    ("MatMulNBits", [(1, 32)], [levels((4, 1, 12), "uint8"), scales((4,))], NBITS, "cannot be reshaped"),
])  # fmt: skip
def test_refusals(op, inputs, weights, attributes, message):
    with pytest.raises(ModelError, match=message), compiled(one_node_model(op, inputs, weights, **attributes)):
        pass


@pytest.mark.parametrize("dtype, columns", [("int8", ()), ("uint8", ()), ("int8", (96,))])
def test_a_quantized_lstm(dtype, columns):
    x, bias = random_array((7, 2, 20)), random_array((2, 192))
    w, r = levels((2, 20, 96), dtype), levels((2, 24, 96), dtype)
    scale = scales((2, *columns)) / 16
    zero = np.full(scale.shape, 0 if dtype == "int8" else 120, dtype)
    attributes = {"direction": "bidirectional", "hidden_size": 24, "outputs": 3}
    operands = [w, r, bias, None, None, None, None, scale, zero, scale * 2, zero]
    model = one_node_model("DynamicQuantizeLSTM", [x], operands, domain=MS, **attributes)

    def floats(levels, scale):
        return ((levels.astype("float32") - zero.reshape(2, 1, -1)) * scale.reshape(2, 1, -1)).transpose(0, 2, 1)

    exact = one_node_model("LSTM", [x], [floats(w, scale), floats(r, scale * 2), bias], **attributes)
    with compiled(model) as loaded:
        outputs = loaded.run({"x": x})
    for name, expected in reference_outputs(exact, {"x": x}).items():
        assert_close(outputs[name], expected)
    for name, rounded in reference_outputs(model, {"x": x}).items():  # it rounds the activations too
        np.testing.assert_allclose(outputs[name], rounded, atol=0.05)
