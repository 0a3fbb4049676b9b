"""Loads a model and runs it: options, feeds, sizes, working memory."""
