"""Random graphs with awkward sizes, broadcasting and dynamic dimensions, beside onnxruntime.

The run in CI is short and always the same. `make random-graphs` makes a long one with a new seed.
"""

import os

import onnx
from hypothesis import HealthCheck, given, note, settings

from tests.support import assert_close, compiled, reference_outputs

from .random_graphs import graphs

LONG_RUN = int(os.environ.get("RANDOM_GRAPHS", "0"))


@settings(
    max_examples=LONG_RUN or 30,
    derandomize=not LONG_RUN,
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=list(HealthCheck),
)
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
