"""Removing data: pruning, expiry, garbage collection and erasure."""
