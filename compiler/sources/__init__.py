"""Reading models, weights and tensors, from files or the hub, without holding more than one weight."""
