"""The search for the fastest variant of each kernel on a device."""
