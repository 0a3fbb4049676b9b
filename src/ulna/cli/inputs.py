"""Turns the files on a command line into feeds, or makes feeds up."""

from __future__ import annotations

import argparse
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ulna import InputError, TensorInfo
from ulna.cli.files import read_arrays, read_file
from ulna.cli.pictures import Scaling, picture_array
from ulna.cli.terminal import shape_text, tensor_text
from ulna.runtime.feeds import fits
from ulna.scalar.dtypes import BOOL, BYTES, Array, integer_limits, is_integer
from ulna.tables import escaped


def name_and_path(argument: str) -> tuple[str | None, Path]:
    """FILE or NAME=FILE. A file that has an equals sign in its own name is still found."""
    name, equals, path = argument.partition("=")
    if not equals or os.path.lexists(argument):
        return None, Path(argument)
    return name, Path(os.path.expanduser(path))


def read_feeds(inputs: Sequence[TensorInfo], options: argparse.Namespace) -> dict[str, Array]:
    """Whatever has no name goes to the inputs that are left, in order. The model checks the arrays when it runs."""
    infos = _with_shapes(inputs, options.shape)
    scaling = Scaling(options.mean, options.std)
    items = [item for argument in options.inputs for item in _items(*name_and_path(argument))]
    names = [item.name for item in items if item.name is not None]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"input {repeated[0]!r} is given twice")
    if len(items) != len(infos):
        wanted = "; ".join(map(_input_text, inputs))
        found = f" ({', '.join(item.name or str(item.path) for item in items)})" if items else ""
        raise InputError(f"the model takes {_counted(len(infos))} ({wanted}), but got {len(items)}{found}")

    unnamed = (info.name for info in infos if info.name not in names)
    feeds = {}
    for item in items:
        name = next(unnamed) if item.name is None else item.name
        if isinstance(item.content, bytes):
            feeds[name] = picture_array(item.content, item.path, _named(infos, name), scaling)
        else:
            feeds[name] = item.content
    if not any(isinstance(item.content, bytes) for item in items) and (scaling.is_given or options.shape):
        raise InputError("--mean, --std and --shape do not apply to arrays, which the model gets as they are")
    return feeds


@dataclasses.dataclass(frozen=True)
class _Item:
    """An array, or the bytes of a picture, which can be decoded only when its input is known."""

    name: str | None
    path: Path
    content: Array | bytes


def _items(name: str | None, path: Path) -> list[_Item]:
    content = read_file(path)
    arrays = read_arrays(content, path)
    if arrays is None:
        return [_Item(name, path, content)]
    if name is None:
        return [_Item(key, path, array) for key, array in arrays]
    chosen = arrays if len(arrays) == 1 else [(key, array) for key, array in arrays if key == name]
    if not chosen:
        raise InputError(f"{path} holds {len(arrays)} arrays, and none is called {name!r}")
    return [_Item(name, path, chosen[0][1])]


def _input_text(info: TensorInfo) -> str:
    if info.has_rank:
        return tensor_text(info.name, info.dtype, info.shape)
    return escaped(f"{info.name}: {info.dtype} of any shape")


def _counted(inputs: int) -> str:
    return "1 input" if inputs == 1 else f"{inputs} inputs"


def _named(infos: Sequence[TensorInfo], name: str) -> TensorInfo:
    for info in infos:
        if info.name == name:
            return info
    raise InputError(f"the model has no input {name!r}; its inputs are {', '.join(repr(info.name) for info in infos)}")


def _with_shapes(infos: Sequence[TensorInfo], shapes: Sequence[tuple[str, tuple[int, ...]]]) -> list[TensorInfo]:
    """A shape with no name is for every input that it fits. One with a name overrides it."""
    chosen = {}
    for name, shape in sorted(shapes, key=lambda pair: bool(pair[0])):
        candidates = [_named(infos, name)] if name else infos
        fitting = [info for info in candidates if fits(shape, info)]
        if not fitting:
            wanted = "; ".join(f"{info.name!r} is {shape_text(info.shape)}" for info in candidates)
            raise InputError(f"--shape {shape_text(shape)} does not fit: {wanted}")
        chosen.update({info.name: shape for info in fitting})
    return [
        dataclasses.replace(info, shape=chosen[info.name], has_rank=True) if info.name in chosen else info
        for info in infos
    ]


def made_up_feeds(inputs: Sequence[TensorInfo], options: argparse.Namespace) -> dict[str, Array]:
    """The same on every call. A dynamic first size is taken for a batch of 1; no other is guessed."""
    if options.mean or options.std:
        raise InputError("--mean and --std are for pictures, and none is given")
    generator = np.random.default_rng(0)
    return {info.name: _made_up(info, generator) for info in _with_shapes(inputs, options.shape)}


def _made_up(info: TensorInfo, generator: np.random.Generator) -> Array:
    if not info.has_rank:
        raise InputError(f"the model gives input {info.name!r} no shape; choose one with --shape, or give a .npy file")
    shape = [size if isinstance(size, int) else 1 for size in info.shape]
    if not all(isinstance(size, int) for size in info.shape[1:]):
        example = ",".join(str(size if isinstance(size, int) else 64 if i else 1) for i, size in enumerate(info.shape))
        raise InputError(
            f"input {info.name!r} has the dynamic shape {shape_text(info.shape)}; choose one, as in --shape {example}"
        )
    try:
        if info.quantization is not None or info.dtype in BYTES:
            return generator.integers(*integer_limits(info.dtype), shape, info.dtype, endpoint=True)
        if is_integer(info.dtype) or info.dtype == BOOL:
            # These are indices, masks and lengths, for which 1 is nearly always valid.
            return np.ones(shape, info.dtype)
        return generator.random(shape).astype(info.dtype)
    except ValueError:
        raise InputError(f"input {info.name!r} would be too large with shape {shape_text(shape)}") from None
