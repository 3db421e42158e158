"""What we know of a graph's runs."""
