"""Say whether ONNX Runtime's WebGPU provider computes in float16 on this GPU.

If it does not, the suite's float16 cases are rightly compared with its float32.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import click
import numpy as np
import onnx

from webgpu_compile.compiler.bench.peer import time_peer
from webgpu_compile.runtime.errors import Error

PRODUCT = """<ir_version: 10, opset_import: ["" : 17]>
product ({0}[1024,1024] a, {0}[1024,1024] b) => ({0}[1024,1024] y) {{ y = MatMul(a, b) }}"""


@click.command(help=__doc__)
def main() -> None:
    for dtype, onnx_name in (("float32", "float"), ("float16", "float16")):
        matrix = np.random.default_rng(0).normal(size=(1024, 1024)).astype(dtype)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "product.onnx")
            onnx.save(onnx.parser.parse_model(PRODUCT.format(onnx_name)), path)
            try:
                timing, _ = time_peer(path, {"a": matrix, "b": matrix}, ["y"], seconds=0.2)
                click.echo(f"{dtype}: {timing.best.median_ms:.2f} ms for a product of 1024 x 1024 matrices")
            except Error as error:
                click.echo(f"{dtype}: {error.cause}")


if __name__ == "__main__":
    main()
