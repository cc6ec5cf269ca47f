"""A kill or a full disk at any moment leaves the old bundle, the new one, or one that is refused with the remedy."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.support import random_array, run_cli
from tests.support.samples import LAYERS, layer_weights, layers, layers_answer, read_folder, save
from webgpu_compile.compiler import compile_model
from webgpu_compile.runtime import load
from webgpu_compile.runtime.errors import BundleError

X = random_array((2, 32))
SMALL = {"dims": {"batch": 2}, "gpu_classes": "phone"}  # every kind of file, but few shaders


def state_of(bundle):
    try:
        with closing(load(bundle)) as model:
            y = model.run({"x": X})["y"]
    except BundleError as error:
        assert "build" in error.remedy or "export-params" in error.remedy
        return "refused"
    # The new model has other weights of the same shapes, and other shaders, so any mixture gives a third answer.
    answers = {"old": layers_answer(X), "new": layers_answer(X, seed=1) - 2 * layer_weights(1)["bias"]}
    (state,) = (name for name, answer in answers.items() if np.allclose(y, answer, atol=1e-4))
    return state


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
@pytest.mark.parametrize("how", ["kill", "full"])
def test_nothing_is_lost(folder, monkeypatch, how):
    compile_model(save(layers(), folder / "old.onnx"), "start/dist", **SMALL)
    new = save(layers(seed=1, text=LAYERS.replace("Add", "Sub")), folder / "new.onnx")
    expected = read_folder(compile_model(new, "expected", **SMALL)) | {"index.html": b"mine"}
    Path("start/dist/index.html").write_bytes(b"mine")
    chain = ["import", new, "--dim", "batch=2", "build", "--gpu-class", "phone", "export-params"]

    script = Path(__file__).with_name("interrupt.py")
    log = subprocess.run([sys.executable, script, how, *chain], capture_output=True, text=True, check=True).stderr
    assert "Traceback" not in log
    assert "internal error" not in log

    stopped = sorted(folder.glob("stopped-*"))
    states = [state_of(copy / "dist") for copy in stopped]
    assert len(states) > 5
    assert (states[0], states[-1]) == ("old", "new")
    for copy in stopped:
        monkeypatch.chdir(copy)
        run_cli(*chain)
        assert read_folder(Path("dist")) == expected, copy.name
