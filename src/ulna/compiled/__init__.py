"""The compiled model as plain data, its bytes, and its place in the disk cache."""
