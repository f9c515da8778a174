"""The stored form of what stages hand to each other."""
