"""What the commands do with a built bundle: run, check, time and inspect it."""
