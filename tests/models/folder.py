"""Finds the published models and their inputs, in the folder that ULNA_TEST_MODELS names."""

import os
from pathlib import Path

import pytest

from benchmarks.models import find_model


def model_path(name):
    try:
        return find_model(models_folder(), name)
    except FileNotFoundError as error:
        _missing(str(error))


def input_path(name):
    path = models_folder() / "inputs" / name
    if not path.is_file():
        _missing(f"there is no {path}")
    return path


def models_folder():
    folder = os.environ.get("ULNA_TEST_MODELS")
    if not folder:
        _missing("set ULNA_TEST_MODELS to a folder of published models, laid out as benchmarks/models.py says")
    return Path(folder).absolute()


def _missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must run the whole-model tests: {reason}", pytrace=False)
    pytest.skip(reason)
