"""Work on tensors larger than a binding is done in parts: a kernel runs over one range of its axes at a time."""
