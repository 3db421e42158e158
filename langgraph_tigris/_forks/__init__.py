"""Forks and snapshots of everything under a prefix."""
