"""Random graphs with awkward sizes, broadcasting and dynamic dimensions, beside onnxruntime.

The run in CI is short and always the same. `make random-graphs` makes a long one with a new seed.
"""

import os

import onnx
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from tests.frontend.onnx.ops.exact_graphs import exact_graphs
from tests.frontend.onnx.ops.random_graphs import graphs
from tests.support import assert_close, compiled, reference_outputs

LONG_RUN = int(os.environ.get("RANDOM_GRAPHS", "0"))


def examples(count):
    return settings(
        max_examples=LONG_RUN or count,
        derandomize=not LONG_RUN,
        database=None,
        deadline=None,
        print_blob=True,
        suppress_health_check=list(HealthCheck),
    )


@examples(30)
@given(graphs())
def test_random_graph_matches_reference(graph):
    model = graph.model()
    note(onnx.printer.to_text(model.graph))
    with compiled(model) as loaded:
        for feed in graph.feeds:
            note(str({name: array.shape for name, array in feed.items()}))
            actual = loaded.run(feed)
            for name, expected in reference_outputs(model, feed).items():
                assert_close(actual[name], expected, atol=1e-4 * abs(expected).max(initial=1), name=name)


@pytest.mark.parametrize(("dtype", "rows"), [("float32", 37), ("float32", 300_000), ("float64", 37), ("int64", 37)])
@examples(4)
@given(data=st.data())
def test_random_exact_graph_matches_numpy(dtype, rows, data):
    model, feed, expected = data.draw(exact_graphs(dtype, rows), label="graph").parts()
    with compiled(model) as loaded:
        for name, actual in loaded.run(feed).items():
            assert_close(actual, expected[name], rtol=0, atol=0, name=name)
