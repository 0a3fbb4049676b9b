"""The templates for matrix products and convolutions."""
