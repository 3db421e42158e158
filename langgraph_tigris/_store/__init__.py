"""Long-term memory and the node cache."""
