"""Kernels that combine the elements of each row or group: softmax, norms and reductions."""
