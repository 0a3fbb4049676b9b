"""Generate text with a language model, or chat with it."""

from ulna.cli.generate.command import add_arguments, execute

__all__ = ["add_arguments", "execute"]
