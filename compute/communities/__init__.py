"""Nested communities of a graph: degree-corrected moves, aggregation, and the description length that picks levels."""
