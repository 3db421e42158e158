"""The layer between the operations and the driver that makes overlays and snapshots. No operation knows of it."""
