"""Timing a built model, beside ONNX Runtime if asked, and profiling its kernels."""
