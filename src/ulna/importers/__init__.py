"""Reads model files. `formats` has a row for each format, and each has a folder for its importer."""
