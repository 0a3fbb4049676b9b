"""Links a partition's object code, and runs it."""
