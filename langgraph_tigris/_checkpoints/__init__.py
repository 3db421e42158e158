"""Storing and reading one checkpoint."""
