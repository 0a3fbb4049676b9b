"""Layers that run a cell along a sequence."""
