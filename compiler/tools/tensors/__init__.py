"""The inputs and outputs of a run: pictures, sounds, and made-up values."""
