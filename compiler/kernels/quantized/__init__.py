"""Kernels for models that compute with 8-bit integers."""
