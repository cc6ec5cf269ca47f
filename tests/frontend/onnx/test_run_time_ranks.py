"""Squeezes and branches whose results have a rank that only a run can tell."""

import numpy as np
import pytest

from tests.frontend.graphs import count_steps, imported
from tests.support import assert_matches_reference, compiled, model_from_text, random_array, random_inputs
from webgpu_compile.compiler.ir.program import Branch
from webgpu_compile.runtime.errors import Error, ModelError

# torch's `squeeze(0)` of a dynamic axis
SQUEEZE_IF = """r = Relu(x)  n = Shape<end=1>(x)  one = Constant<value_ints=[1]>()  single = Equal(n, one)
    s = If(single) <then_branch = a () => (t) { first = Constant<value_ints=[0]>()  t = Squeeze(r, first) },
        else_branch = b () => (e) { e = Identity(r) }>"""


@pytest.mark.parametrize(
    ("signature", "nodes"),
    [
        ("float[n,3,1,m] x", "y = Squeeze(x)"),
        ("float[n,m,2] x", SQUEEZE_IF + " y = Identity(s)"),
        ("float[n,m,2] x", SQUEEZE_IF + " p = Softmax<axis=0>(s)  o = Neg(r)  q = Transpose(p)  y = Shape(q)"),
        ("float[n,m] x", "s = Squeeze(x)  e = Exp(s)  shape = Shape(e)  t = Reshape(x, shape)  y = Add(t, e)"),
        ("float[n,2] x, float[m,1] z", "a = Squeeze(x)  b = Squeeze(z)  c = ReduceSum(b)  y = Mul(a, c)"),
        (
            "float[n,m] x",
            """turns = Size(x)
            yes = Cast<to=9>(turns)  y = Loop(turns, yes) <body = g (int64 i, bool c) => (bool go, float[] row) {
                go = Identity(c)  row = Squeeze(x) }>""",
        ),
        (
            "float[n,m] x",
            """zero = Constant<value_float=0.0>()  all = Reshape(x, flat)  high = Greater(all, zero)
            at = NonZero(high)  kept = Squeeze(at)  y = Gather(all, kept)""",
        ),
    ],
)
def test_one_build_serves_every_rank(signature, nodes):
    model = model_from_text(f"({signature}) => (float[] y) <int64[1] flat = {{-1}}> {{ {nodes} }}")
    model.graph.output[0].type.tensor_type.elem_type = 7 if "y = Shape" in nodes else 1
    feeds = [random_inputs(model, n=n, m=m) for n, m in [(1, 1), (1, 4), (3, 1), (3, 4)]]
    assert_matches_reference(model, *feeds, {name: abs(value) for name, value in feeds[0].items()})


def test_float64_keeps_its_precision_at_every_rank():
    model = model_from_text("(double[n,2] x) => (double[] y) { s = Squeeze(x)  y = Neg(s) }")
    assert_matches_reference(model, *(random_inputs(model, n=n) for n in (1, 3)), rtol=0, atol=0)


def test_what_follows_is_compiled_once_when_the_ranks_agree_again():
    text = "(float[n,1,4] x) => (y) { s = Squeeze(x)  e = Neg(s)  r = Reshape(e, rows)  p = MatMul(r, w)  y = Relu(p) }"
    model = model_from_text(text, rows=np.array([-1, 4]), w=random_array((4, 3)))
    graph = imported(model)
    assert [node.op for node in graph.body[-1].nodes] == ["matmul", "relu"]
    assert graph.outputs[0].shape == (graph.inputs[0].shape[0], 3)
    assert_matches_reference(model, random_inputs(model, n=1), random_inputs(model, n=3))


def test_a_rank_that_the_model_cannot_take_costs_no_branch():
    model = model_from_text("(float[n,4,1] x) => (y) { s = Squeeze(x)  y = Gemm(s, w) }", w=random_array((4, 3)))
    assert count_steps(imported(model), Branch) == 0
    with compiled(model) as loaded:
        assert loaded.run(random_inputs(model, n=2))["y"].shape == (2, 3)
        with pytest.raises(Error, match="Gemm"):
            loaded.run(random_inputs(model, n=1))


def test_an_operator_that_no_rank_can_run_is_refused_at_import():
    with pytest.raises(ModelError, match="Unheard is not supported"):
        imported(model_from_text("(float[n,4] x) => (float[] y) { s = Squeeze(x)  y = local.Unheard(s) }"))
