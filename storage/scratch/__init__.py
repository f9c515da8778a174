"""Temporary files that let a stage work on more data than fits in memory."""
