"""All that we know of what earlier releases stored: a migration, and a read-only view that serves until it is done."""
