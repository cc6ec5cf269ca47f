"""How the CPU time of compiling grows with the graph: chains of dense blocks with 500 and 5,000 nodes.

python benchmarks/compile_scaling.py
"""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from webgpu_compile.compiler import compile_model

WIDTH = 32
BLOCK = """
    product{n} = MatMul(x{n}, w{n})  biased{n} = Add(product{n}, b{n})  active{n} = Relu(biased{n})
    shape{n} = Shape(active{n})  flat{n} = Flatten<axis=2>(active{n})  weights{n} = Softmax(flat{n})
    shaped{n} = Reshape(weights{n}, shape{n})  gated{n} = Mul(shaped{n}, active{n})  sum{n} = Add(gated{n}, x{n})
    x{next} = LayerNormalization(sum{n}, b{n})"""
BLOCK_NODES = 10


def chain(nodes: int) -> onnx.ModelProto:
    blocks = nodes // BLOCK_NODES
    body = "".join(BLOCK.format(n=n, next=n + 1) for n in range(blocks))
    shape = f"float[batch,length,{WIDTH}]"
    graph = onnx.parser.parse_graph(f"chain ({shape} x0) => ({shape} x{blocks}) {{ {body} }}")
    generator = np.random.default_rng(0)
    for n in range(blocks):
        for name, size in ((f"w{n}", (WIDTH, WIDTH)), (f"b{n}", (WIDTH,))):
            graph.initializer.append(numpy_helper.from_array(generator.standard_normal(size, np.float32), name))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def cpu_seconds(model: onnx.ModelProto) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        compile_model(model, Path(folder, "dist"), db=Path(folder, "tuning.jsonl"))
        return time.process_time() - start


def main() -> None:
    cpu_seconds(chain(2 * BLOCK_NODES))  # loads TVM and the templates
    print("| Nodes | CPU seconds | Milliseconds a node |\n|---|---|---|")
    for nodes in (500, 5000):
        seconds = cpu_seconds(chain(nodes))
        print(f"| {nodes:,} | {seconds:.1f} | {1000 * seconds / nodes:.2f} |", flush=True)


if __name__ == "__main__":
    main()
