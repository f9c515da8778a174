"""Follow an earlier run's clusters into new data, and say what became of each."""
