"""Show where a model's time goes: each kernel's time, and its share of the device's peak."""

from ulna.cli.profile.command import add_arguments, execute

__all__ = ["add_arguments", "execute"]
