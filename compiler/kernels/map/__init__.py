"""The kernel for any expression."""
