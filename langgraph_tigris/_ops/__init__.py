"""Every operation, written once as a generator of requests. Nothing here does I/O."""
