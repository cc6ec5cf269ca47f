"""Converters from ONNX operators to the builder. Every module here is loaded, so a new file needs no registration."""
