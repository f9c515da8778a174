"""Maths on arrays, with no I/O."""
