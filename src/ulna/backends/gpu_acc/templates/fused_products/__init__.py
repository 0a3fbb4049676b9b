"""Two matrix products in one launch, where `ops.Attention` does not serve: they are quantized, or have no softmax."""
