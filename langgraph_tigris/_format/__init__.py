"""Keys and bytes, as docs/format.md describes them. Pure functions only."""
