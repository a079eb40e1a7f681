"""Compositions of primitives that more than one format needs."""
