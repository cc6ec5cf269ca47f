"""The kernel families: WGSL templates with knobs and a cost."""
