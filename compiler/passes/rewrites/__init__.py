"""Passes that put better nodes in the place of others: patterns, folding, compression, caches and sampling."""
