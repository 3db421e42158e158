"""Moving threads and store items between any two backends, for `migrate` and for `fallback=`."""
