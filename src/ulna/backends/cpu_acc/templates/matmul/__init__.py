"""Matrix products, and convolutions as products of pixels by weights."""
