"""The instruction sets, and the code that differs between them."""
