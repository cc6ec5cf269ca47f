"""model.wasm: shape arithmetic, checks, the choice of variants, the buffer slots and control flow."""
