"""Layers that compute, move or combine the elements of any tensor."""
