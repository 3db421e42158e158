"""One holder at a time for a thread, across processes."""
