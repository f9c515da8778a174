"""The stages of a run that starts from an earlier one. They write the same artifacts as a fresh run's, with the
help of those stages' own functions."""
