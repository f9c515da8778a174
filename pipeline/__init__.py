"""What runs, and whether it must."""
