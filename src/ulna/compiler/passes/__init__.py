"""Rewrites that suit every backend. Each pass is a function from a graph to a graph."""
