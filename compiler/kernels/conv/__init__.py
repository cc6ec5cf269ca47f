"""Convolutions that have a better way than a plain matrix product."""
