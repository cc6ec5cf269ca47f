"""The four stages, and the work folder in which they leave their records."""
