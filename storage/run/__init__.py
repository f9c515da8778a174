"""The run folder: its manifest, each stage's checked files, and checkpoints."""
