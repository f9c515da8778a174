"""One module a stage: read artifacts, call compute, write artifacts."""
