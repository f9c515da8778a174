"""Algorithms on a graph's CSR."""
