"""Weights over the binding limit. The limit is lowered here, so that small ones stand for them."""

import numpy as np
import pytest

from tests.support import assert_matches_reference, compiled, model_from_text, random_array
from webgpu_compile.compiler import target
from webgpu_compile.compiler.target import DEFAULT, Target

LIMIT = 32768
TIED = "(int64[n] ids) => (y) { e = Gather(table, ids) t = Transpose(table) p = MatMul(e, t) y = Add(p, bias) }"


@pytest.mark.parametrize("rows", [301, 1001, 2999], ids=["2 bindings", "5 bindings", "14 bindings"])
def test_an_embedding_and_an_output_layer(rows, monkeypatch):
    monkeypatch.setattr(target, "DEFAULT", Target("", DEFAULT.limits | {"maxStorageBufferBindingSize": LIMIT}))
    model = model_from_text(TIED, table=random_array((rows, 37), "float32"), bias=random_array((rows,), "float32"))
    assert_matches_reference(model, {"ids": np.array([0, rows // 2, rows - 1])}, atol=1e-4)
    with compiled(model) as loaded:
        assert max(each.bytes for each in loaded.description.buffers if each.kind == "weight") <= LIMIT
