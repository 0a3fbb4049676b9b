"""Tries the schedules of each choice on the device itself, and keeps the fastest that gives the default's result."""
