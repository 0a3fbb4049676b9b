"""Prints a kernel's expressions, folds and epilogue as OpenCL C."""
