"""From expressions and templates to WGSL."""
