"""Groups of kernels that run a band at a time: their `choice`, and the loop over their `bands`."""
