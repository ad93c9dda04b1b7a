"""Reads the figures that the core records, for one process or for a whole pool."""
