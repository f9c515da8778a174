"""SEG_SC in landmark coordinates, where time and memory are linear in the number of rows."""
