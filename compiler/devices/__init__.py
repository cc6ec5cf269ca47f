"""Where a bundle or a trial runs: a local adapter or a browser."""
