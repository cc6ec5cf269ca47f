"""Short ways to write a row of a test table."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import assert_matches_reference, compiled, one_node_model, random_array, random_inputs
from webgpu_compile.runtime.errors import Error


def ints(*numbers, dtype="int64"):
    return np.array(numbers, dtype)


def floats(*numbers):
    return np.array(numbers, "float32")


def row(op, inputs, initializers=None, *, sizes=({},), atol=None, **keywords):
    """One node. An input is an array or a float shape; `sizes` are the values of its named dimensions in each run."""
    label = "-".join([op, *(f"{name}={value}" for name, value in keywords.items())]).replace(" ", "")
    model = functools.partial(one_node_model, op, inputs, initializers, **keywords)
    return SimpleNamespace(op=op, model=model, inputs=inputs, sizes=sizes, atol=atol, __name__=label[:100])


def _model_and_feeds(case):
    model = case.model()
    given = {f"x{at or ''}": each for at, each in enumerate(case.inputs) if isinstance(each, np.ndarray)}
    return model, [random_inputs(model, **each) | given for each in case.sizes]


def assert_row_matches(case):
    model, feeds = _model_and_feeds(case)
    assert_matches_reference(model, *feeds, atol=case.atol)


def assert_row_is_refused(case, reason):
    """At compile time or at run time, with the node's name."""
    model, (feed,) = _model_and_feeds(case)
    with pytest.raises(Error, match=reason) as caught, compiled(model) as loaded:
        loaded.run(feed)
    assert f"{case.op})" in str(caught.value)


def tied(shape, dtype="float32"):
    """Few distinct values, of both signs."""
    return (random_array(shape, "int32") - 4).astype(dtype)
