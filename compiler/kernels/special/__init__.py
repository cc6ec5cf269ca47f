"""Families for work that is no expression of one output element: scans, sorts, scatters and suppression."""
