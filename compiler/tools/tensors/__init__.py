"""The inputs and outputs of a run: pictures, and made-up values."""
