import numpy as np
import pytest

from webgpu_compile.compiler.ir import recipes as r
from webgpu_compile.runtime.errors import ModelError

X = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
SOURCE = r.source("ab" * 32, X.shape, "float32", float(X.min()), float(X.max()))


@pytest.mark.parametrize("start", [SOURCE, r.constant(X)], ids=["source", "constant"])
@pytest.mark.parametrize("steps, expected", [
    (lambda x: r.transpose(r.transpose(x, (1, 2, 0)), (1, 0, 2)), X.transpose(1, 2, 0).transpose(1, 0, 2)),
    (lambda x: r.reshape(r.transpose(x), (-1, 6)), X.T.reshape(-1, 6)),
    (lambda x: r.concat([x, r.apply("negative", x)], -1), np.concatenate([X, -X], -1)),
    (lambda x: r.take_slice(x, 1, None, None, -1), X[:, ::-1]),
    (lambda x: r.take_slice(x, -1, 1, 2**62, 2), X[..., 1::2]),
    (lambda x: r.take_slice(x, 0, -9, -9, -1), X[-9:-9:-1]),
    (lambda x: r.take(x, r.constant([[2, -1]]), 1), X[:, [[2, -1]]]),
    (lambda x: r.pad(x, (4, 4, 7)), np.pad(X, [(0, 1), (0, 0), (0, 2)])),
    (lambda x: r.cast(x, "float16"), X.astype(np.float16)),
    (lambda x: r.broadcast(x, (2, 3, 4, 5)), np.stack([X, X])),
    (lambda x: r.apply("less", x, r.constant(X[0, 0])), X[0, 0] > X),
    (lambda x: r.reduce("maximum", x, (0, -1)), X.max((0, 2), keepdims=True)),
])  # fmt: skip
def test_steps_match_numpy(start, steps, expected):
    recipe = steps(start)
    assert (recipe.shape, recipe.dtype) == (expected.shape, expected.dtype.name)
    np.testing.assert_array_equal(r.evaluate(recipe, lambda _: X), expected, strict=True)
    assert (recipe.op == "constant") == (start.op == "constant")
    assert (recipe.value is None) == (start is SOURCE)


def test_steps_that_undo_each_other_vanish():
    assert r.transpose(r.transpose(SOURCE, (1, 2, 0)), (2, 0, 1)) is SOURCE
    assert r.reshape(r.reshape(SOURCE, (60,)), X.shape) is SOURCE


def test_recipes_are_equal_by_content():
    assert r.constant(X.astype(">f4")) == r.constant(np.asfortranarray(X))
    assert len({r.constant(0, "int32"), r.constant(0, "float32"), r.constant([0], "int32")}) == 3


def test_long_chains_of_shared_steps_read_their_source_once():
    recipe, reads = SOURCE, []
    for _ in range(3000):
        recipe = r.apply("maximum", recipe, recipe)
    np.testing.assert_array_equal(r.evaluate(recipe, lambda source: reads.append(source) or X), X)
    assert reads == [SOURCE]


def test_a_large_constant_stays_a_step_and_a_huge_one_is_refused():
    large = r.broadcast(r.constant(2.0), (100, 100))
    assert (large.op, large.value.sum()) == ("broadcast", 20000)
    with pytest.raises(ModelError, match="more than the limit"):
        r.evaluate(r.broadcast(r.constant(2.0), (10**6, 10**6)), None)
