"""float64, and 64-bit integers that outgrow a word, as pairs of uint32 tensors."""
