"""A browser as the device, and the local server that it and `serve` use."""
