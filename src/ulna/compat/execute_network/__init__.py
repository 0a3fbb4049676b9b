"""Run a model with the flags and files of Arm NN's ExecuteNetwork."""

from ulna.compat.execute_network.command import execute
from ulna.compat.execute_network.flags import add_arguments

__all__ = ["add_arguments", "execute"]
