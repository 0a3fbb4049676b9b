"""Run a model with the flags and files of Arm NN's ExecuteNetwork."""

from ulna.cli.execute_network.command import execute
from ulna.cli.execute_network.flags import add_arguments

__all__ = ["add_arguments", "execute"]
