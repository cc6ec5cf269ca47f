"""Everything that touches TVM: writing Relax, legalising it to TIR, and reading TIR into the scalar language."""
