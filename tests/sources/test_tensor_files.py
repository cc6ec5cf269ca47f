"""Damaged array files are read or refused, and nothing else happens. tests/cli/test_run.py has the sound ones."""

import contextlib
import json
import random

import numpy as np
import onnx
import pytest

from webgpu_compile.compiler.sources.tensor_files import read_arrays, write_npz
from webgpu_compile.runtime.errors import InputError

X = np.arange(6, dtype="float32").reshape(2, 3)
WRITERS = {
    "x.npy": lambda path: np.save(path, X),
    "x.npz": lambda path: write_npz(path, {"x": X}),
    "compressed.npz": lambda path: np.savez_compressed(path, x=X),
    "x.pb": lambda path: onnx.save_tensor(onnx.numpy_helper.from_array(X, "x"), path),
    "x.json": lambda path: path.write_text(json.dumps({"x": X.tolist()})),
}


@pytest.mark.filterwarnings("ignore")  # numpy warns of the headers that it repairs
@pytest.mark.parametrize("name", WRITERS)
def test_fuzz(tmp_path, name):
    path, generator = tmp_path / name, random.Random(0)
    WRITERS[name](path)
    np.testing.assert_array_equal(*read_arrays(path).values(), X)
    sound, read = path.read_bytes(), 0
    for _ in range(300):
        start = generator.randrange(len(sound))
        path.write_bytes(
            sound[:start] + generator.randbytes(generator.randrange(3)) + sound[start + generator.choice([1, 2, 999]) :]
        )
        with contextlib.suppress(InputError):
            assert all(isinstance(key, str) and array.dtype.kind in "biufV" for key, array in read_arrays(path).items())
            read += 1
    assert read < 300


@pytest.mark.parametrize("numbers", [[2**64 - 1, 1], [2**53 + 1, -2.0], [1e30, 1], [2.0**60, 0.5]])
def test_json_keeps_large_numbers(tmp_path, numbers):
    (tmp_path / "a.json").write_text(str(numbers))
    assert read_arrays(tmp_path / "a.json")[""].tolist() == numbers
