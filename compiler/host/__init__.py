"""model.wasm: shape arithmetic, checks, the choice of variants, the buffer plan and control flow."""
