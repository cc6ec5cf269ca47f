"""`inspect`: what an ONNX file or a bundle holds, as data, for the terminal and as a page."""
