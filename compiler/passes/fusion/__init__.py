"""From statements to launches: what is computed where it is read, what is stored, and in which order."""
