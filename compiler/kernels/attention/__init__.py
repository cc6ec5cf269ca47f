"""Fused attention: an online softmax, with no score matrix in memory."""
