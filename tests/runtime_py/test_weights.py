import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from tests.support import model_from_text, random_array
from webgpu_compile.compiler import compile_model
from webgpu_compile.runtime import load, memory, weights


@pytest.mark.parametrize("encoding, stored", [("raw", "float32"), ("f32-to-bf16", ml_dtypes.bfloat16)])
def test_streams_a_tensor_over_many_shards_in_bounded_memory(tmp_path, monkeypatch, encoding, stored):
    table = random_array((5001, 1001))
    model = model_from_text("(int64[n] ids) => (y) { y = Gather(w, ids) }", w=table)
    compile_model(model, tmp_path / "dist", db=tmp_path / "db", encoding=encoding, shard_mb=1)
    monkeypatch.setattr(weights, "_READ_AHEAD_BYTES", 2 << 20)
    monkeypatch.setattr(memory, "_UNLIMITED_STAGING_BYTES", 1 << 20)
    with load(tmp_path / "dist", functions=[]) as loaded:
        tracemalloc.start()
        loaded.load_function("main")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        y = loaded.run({"ids": np.arange(len(table))})["y"]
    np.testing.assert_array_equal(y, table.astype(stored).astype("float32"))
    assert peak < 6 << 20
