"""The layers of neural networks: products, windows, norms, resizing and detection."""
