"""Everything that puts a bundle in a browser: the runtime's copy, `serve`, and a browser as the device."""
