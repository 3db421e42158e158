"""Moving threads and store items between any two backends."""
