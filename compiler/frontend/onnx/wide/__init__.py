"""The ONNX operators that are computed in 64 bits, and which nodes need them."""
