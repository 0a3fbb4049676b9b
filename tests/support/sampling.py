"""Seeded suites run a sample by default, and whole under `make test-full`."""

import os

IS_FULL = os.environ.get("ULNA_TEST_FULL") == "1"


def seeds(sample, full):
    return range(full if IS_FULL else sample)
