import collections
import random

import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper

from tests.frontend.builder.test_control_flow import CHOICE, FIBONACCI, GROWING, SCAN
from tests.frontend.graphs import imported
from tests.frontend.onnx.ops.test_core_operators import MODELS
from tests.support import model_from_text
from webgpu_compile.runtime.errors import ModelError


def parsed(text, opset=21):
    """Unlike `model_from_text`, it does not ask ONNX to make sense of the model."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> test {text}')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(float[2] x) => (y) { a = Add(x, y)  y = Relu(a) }", "cycle"),
        ("(float[2] x) => (y) { y = Add(x, missing) }", "'missing', which nothing defines"),
        ("(float[2] x) => (y) { y = Relu(x)  y = Neg(x) }", "as an earlier node does"),
        ("(float[2] x) => (y) { y = Relu<slope=1>(x) }", "no attribute 'slope'"),
        ("(float[2] x) => (y) { y = Softmax<axis=1.5>(x) }", "must be of type INT"),
        ("(float[2] x) => (y) { y = Add(x) }", "'B' is missing"),
        ("(float[2] x) => (y) { y = Softmax<axis=3>(x) }", "axis 3 is out of range"),
        ("(float[2,3] x, float[4,2] z) => (y) { y = MatMul(x, z) }", "are 3 and 4"),
        ("(float[2] x, float[3] z) => (y) { y = Add(x, z) }", "do not broadcast"),
        ("(float[2] x, int32[2] z) => (y) { y = Add(x, z) }", "different types"),
        ("(int32[2] x) => (y) { y = Sqrt(x) }", "not defined for operands of type int32"),
        ("(float[2] x) => (y) <int64[2] at = {0, 2}> { y = Gather(x, at) }", "index 2 is out of range"),
        ("(int64[1] x) => (y) <int64[1] big = {4294967296}> { y = MatMul(x, big) }", "4294967296 does not fit"),
        ("(float[2] x, int64[1] axes) => (y) { y = Unsqueeze(x, axes) }", "--const"),
        ("(string[2] x) => (y) { y = Identity(x) }", "type string is not supported"),
        ("(float[2] x) => (y) { y = Cast<to=22>(x) }", "outputs of type int4"),
        ("(float[2] x, float[1] s) => (y) { y = Expand(x, s) }", "sizes must be integers"),
        ("(uint8[2] x) => (y) { y = Neg(x) }", "not defined for operands of type uint8"),
        ("(float[] x) => (y) { y = Relu(x) }", "--shape x="),
        ("(float[2] x) => (y) { y = SequenceConstruct(x) }", "only tensors can be outputs"),
        (
            """(float[2] x) => (y) { y = local.Again(x) }
            <domain: "local", opset_import: ["local": 1]> Again(a) => (b) { b = local.Again(a) }""",
            "nested more than 32 deep",
        ),
    ],
)
def test_refuses(text, message):
    with pytest.raises(ModelError, match=message):
        imported(parsed(text))


def test_every_unsupported_node_is_in_one_message():
    model = parsed("""(float[2] x, bool c) => (y, z) {
        a = local.First(x)  b = Relu(a)  d = local.Second(b)  unused = local.Third(x)
        y = If(d) <then_branch = t () => (p) { p = local.Inner(x) }, else_branch = e () => (q) { q = Neg(x) }>
        z = Softmax<axis=5>(x) }""")
    with pytest.raises(ModelError) as refusal:
        imported(model)
    places = ["node 'a' (local.First)", "node 'd' (local.Second)", "node 'p' (local.Inner)", "node 'z' (Softmax)"]
    assert [where for where, _ in refusal.value.problems] == places
    assert all(place in str(refusal.value) for place in places)


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(ModelError, match="newest known"):
        imported(parsed("(float[2] x) => (y) { y = Relu(x) }", opset=999))


def test_functions_that_multiply_stop_at_the_limit():
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    doubling = [f"{header} F{n}(a) => (c) {{ b = local.F{n + 1}(a)  c = local.F{n + 1}(b) }}" for n in range(25)]
    text = " ".join(["(float[2] x) => (y) { y = local.F0(x) }", *doubling, f"{header} F25(a) => (c) {{ c = Neg(a) }}"])
    with pytest.raises(ModelError, match="limit of 200,000 nodes"):
        imported(parsed(text))


def test_a_constant_that_keeps_doubling_stops_at_the_limit():
    doubling = " ".join(f"c{n + 1} = Concat<axis=0>(c{n}, c{n})" for n in range(60))
    with pytest.raises(ModelError, match="limit of 2,147,483,647 elements"):
        imported(parsed(f"() => (c60) <float[2] c0 = {{1, 2}}> {{ {doubling} }}"))


def test_nodes_out_of_order_are_sorted():
    model = parsed("(float[2] x) => (y) { y = Neg(a) }")
    model.graph.node.append(helper.make_node("Relu", ["x"], ["a"]))
    assert [node.op for node in imported(model).body[0].nodes] == ["relu", "negative"]


def test_a_damaged_model_is_imported_or_refused_but_never_crashes():
    texts = [*MODELS.values(), CHOICE, FIBONACCI, GROWING, SCAN]
    files = [model_from_text(text).SerializeToString() for text in texts]
    generator, outcomes = random.Random(0), collections.Counter()
    for _ in range(1000):
        data = bytearray(generator.choice(files))
        data[generator.randrange(len(data))] = generator.choice([0, 1, 2, 7, 9, 255, generator.choice(data)])
        try:
            imported(onnx.ModelProto.FromString(bytes(data)))
            outcomes["imported"] += 1
        except ModelError:
            outcomes["refused"] += 1
        except DecodeError:
            continue
    assert outcomes["imported"] > 50
    assert outcomes["refused"] > 50
