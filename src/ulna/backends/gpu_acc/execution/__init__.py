"""Runs a partition's kernels, and moves its tensors to and from the device."""
