"""Whole threads: listing, finding, copying, branching and deleting them."""
