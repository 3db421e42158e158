"""What a process checks about a prefix before it first writes there."""
