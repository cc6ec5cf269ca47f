"""Sweeps that time many settings of a kernel, and the fits of its estimate to them."""
