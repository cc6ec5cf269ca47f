"""Reading ONNX: the walk over its graph, and a converter for each operator."""
