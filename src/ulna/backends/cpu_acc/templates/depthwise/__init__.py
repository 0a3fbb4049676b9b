"""Two-dimensional depthwise convolutions with constant weights: their `loops`, and the arithmetic of their `taps`."""
