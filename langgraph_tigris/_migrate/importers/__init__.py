"""Bringing a thread or a namespace over from another saver or store, for `migrate` and for `fallback=`."""
