"""Inputs that ONNX allows and that the fast form of a function assumes away."""

import numpy as np
import pytest

from tests.frontend.graphs import imported
from tests.support import (
    assert_close,
    assert_matches_reference,
    compiled,
    model_from_text,
    random_array,
    random_inputs,
    reference_outputs,
)
from webgpu_compile.runtime.errors import InputError

ATTEND = """keys = Transpose<perm=[0,2,1]>(k)  scores = MatMul(q, keys)  masked = Add(scores, mask)  p = Softmax(masked)
    mixed = MatMul(p, k)  y = MatMul(mixed, w)"""
INPUTS = "int64[b,s] ids, float[b,s,8] types, float[b,1,s] mask"
WEIGHTS = {"table": random_array((9, 8)), "w": random_array((8, 8))}
ENCODER = model_from_text(
    f"({INPUTS}) => (y) {{ words = Gather(table, ids)  q = Add(words, types)  k = Neg(q)  {ATTEND} }}", **WEIGHTS
)


def feed(ids, types, mask):
    tokens = np.arange(np.prod(ids)).reshape(ids)
    return {"ids": tokens, "types": random_array((*types, 8)), "mask": random_array((mask[0], 1, mask[1]))}


USUAL = feed((2, 3), (2, 3), (2, 3))
RARE = [feed((1, 3), (1, 3), (2, 3)), feed((1, 3), (2, 3), (1, 3)), feed((2, 1), (2, 4), (2, 4))]


def test_token_ids_of_size_one_broadcast():
    assert_matches_reference(ENCODER, USUAL, *RARE, USUAL)


@pytest.mark.python_runtime
def test_an_ordinary_run_pays_nothing_for_it():
    with compiled(ENCODER) as loaded:
        pipelines = loaded._executor.buffers.shaders.pipelines
        at_load, weights = len(pipelines), [each for each in loaded.description.buffers if each.kind == "weight"]
        loaded.run(USUAL)
        assert (len(pipelines), len(weights)) == (at_load, len(WEIGHTS))
        loaded.run(RARE[0])
        assert len(pipelines) > at_load
        with pytest.raises(InputError, match="2 and 3 do not broadcast"):
            loaded.run(feed((2, 3), (3, 3), (2, 3)))
        with pytest.raises(InputError, match="out of range"):
            loaded.run(RARE[0] | {"ids": np.full((1, 3), 9)})


@pytest.mark.parametrize("order", [("places", "types"), ("types", "places")])
def test_an_error_of_the_general_form_names_the_bound(order):
    text = f"""({INPUTS}) => (y) <int64[1] zero = {{0}}> {{ n = Shape<start=1>(ids)  places = Slice(table, zero, n)
        words = Gather(table, ids)  k = Add(words, {order[0]})  q = Add(k, {order[1]})  {ATTEND} }}"""
    with compiled(model_from_text(text, **WEIGHTS)) as loaded, pytest.raises(InputError, match="at most 9"):
        loaded.run(feed((1, 10), (1, 10), (1, 10)))


def test_a_model_that_needs_none_has_none():
    assert imported(ENCODER).general is not None
    assert imported(ENCODER, dims={"b": 2, "s": 3}).general is None
    assert imported(model_from_text("(float[n,2] x, float[n,2] z) => (y) { y = Sub(x, z) }")).general is None


def test_a_case_that_shows_after_a_read_back():
    text = f"""({INPUTS}) => (y, found) {{ found = NonZero(ids)
        words = Gather(table, ids)  q = Add(words, types)  k = Neg(q)  {ATTEND} }}"""
    assert_matches_reference(model_from_text(text, **WEIGHTS), USUAL, *RARE)


def test_sizes_of_one_name_whose_products_agree():
    text = """(float[b,s,8] q0, float[b,s,8] k0) => (y) <int64[3] rows = {1, -1, 8}, float mask = {1}> {
        q1 = Reshape(q0, rows)  k = Reshape(k0, rows)  q = Concat<axis=0>(q1, k)"""
    model = model_from_text(f"{text}  {ATTEND} }}", w=WEIGHTS["w"])
    shapes = [((2, 3, 8), (2, 3, 8)), ((2, 3, 8), (3, 2, 8))]
    assert_matches_reference(model, *({"q0": random_array(q), "k0": random_array(k)} for q, k in shapes))


def test_one_element_broadcasts_to_none():
    text = """(float[n] x) => (y) <int64[1] zero = {0}, int64[1] two = {2}> {
        n = Shape(x)  odd = Mod(n, two)  end = Sub(n, odd)  even = Slice(x, zero, end)  y = Add(x, even) }"""
    model = model_from_text(text)
    assert_matches_reference(model, *(random_inputs(model, n=n) for n in (4, 1)))


def test_both_forms_share_the_caches():
    text = f"""(int64[1,s] ids, float[1,s,8] types, float[1,p,8] past) => (y, k) <float mask = {{1}}> {{
        words = Gather(table, ids)  q = Add(words, types)  k = Concat<axis=1>(past, q)  {ATTEND} }}"""
    model, past = model_from_text(text, **WEIGHTS), np.zeros((1, 0, 8), "float32")
    with compiled(model, state=True) as loaded:
        for tokens, types in ((2, 2), (1, 3), (1, 1)):
            inputs = {"ids": np.arange(tokens)[None], "types": random_array((1, types, 8))}
            expected = reference_outputs(model, inputs | {"past": past})
            assert_close(loaded.run(inputs)["y"], expected["y"])
            past = expected["k"]
