"""Turns the files on a command line into feeds and labels."""
