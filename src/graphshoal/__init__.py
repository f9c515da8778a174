"""Cluster graphs with node features, from a thousand edges to billions."""
