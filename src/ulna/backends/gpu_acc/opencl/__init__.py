"""The device, its driver, and the programs and buffers on it."""
