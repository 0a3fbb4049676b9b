"""Ulna runs TFLite and ONNX models on kernels that it generates for the model and the machine.

The names in `__all__` are public. Every submodule is internal.
"""

from ulna.backend import Placement
from ulna.errors import DeviceError, Error, InputError, ModelError, UnsupportedError
from ulna.ir.types import Quantization
from ulna.runtime.feeds import TensorInfo
from ulna.runtime.model import Model, load
from ulna.runtime.stream import Stream

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "Placement",
    "Quantization",
    "Stream",
    "TensorInfo",
    "UnsupportedError",
    "load",
]
