from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def arrays(command):
    """Fills the folder `in` with inputs for `negate.onnx`, and gives their names."""

    def fill(count):
        Path("in").mkdir(exist_ok=True)
        names = [f"{number:04}.npy" for number in range(count)]
        for number, name in enumerate(names):
            np.save(Path("in", name), np.float32([[number, 1, 2]]))
        return names

    return fill
