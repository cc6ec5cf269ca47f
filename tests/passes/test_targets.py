"""`import` compiles for its target, and later stages may have another."""

import json
from pathlib import Path

import onnx

from tests.support import model_from_text, run_cli


def test_a_program_for_more_bindings_is_refused_by_a_lower_target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"x{i}" for i in range(10)]
    inputs = ", ".join(f"float[9] {name}" for name in names)
    onnx.save(model_from_text(f"({inputs}) => (y) {{ y = Sum({', '.join(names)}) }}"), "model.onnx")
    Path("gpu.json").write_text(json.dumps({"limits": {"maxStorageBuffersPerShaderStage": 16}}))
    assert run_cli("--json", "--target", "gpu.json", "import", "model.onnx").reports[0]["kernels"] == 1
    assert "gpu.json" in Path("dist.work/import.d").read_text()
    assert "give `import` the same --target" in run_cli("build", status=1).stderr
    assert run_cli("--json", "import", "model.onnx").reports[0]["kernels"] == 2
    run_cli("--target", "gpu.json", "build", "export-params", "run", "--check")
