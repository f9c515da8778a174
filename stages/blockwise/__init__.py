"""Block-by-block work that several stages share. This is the only folder here that is not a stage."""
