"""`run --check`: a bundle's answers beside onnxruntime's, and the node at which they part."""
