"""One of this machine's adapters as the device, through wgpu."""
