"""Run a model on pictures or arrays, and print or save its outputs."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ulna import Error, TensorInfo
from ulna.cli.files import check_destination, save_arrays
from ulna.cli.inputs import name_and_path, read_feeds
from ulna.cli.labels import Ranked, rank, read_labels
from ulna.cli.options import add_input_arguments, add_json_argument, add_model_arguments, load_model
from ulna.cli.terminal import json_text, tensor_text
from ulna.scalar.dtypes import Array
from ulna.tables import escaped

_MOST_SHOWN = 64
"""Of a larger output, only the corners are printed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser)
    parser.add_argument("--labels", type=Path, metavar="FILE", help="print the five best classes, with these names")
    parser.add_argument("--output", type=Path, metavar="FILE.npz", help="save every output, by its name")
    add_json_argument(parser)


def execute(options: argparse.Namespace) -> str:
    if options.output:
        sources = [Path(options.model), *(name_and_path(each)[1] for each in options.inputs), options.labels]
        check_destination(options.output, filter(None, sources), "--output")
        if options.output.suffix.lower() != ".npz":
            raise Error(f"--output must name a .npz file, not {options.output}")
    labels = options.labels and read_labels(options.labels)
    model = load_model(options)
    results = model.run(read_feeds(model.inputs, options))
    ranked, top = rank(model.outputs, results, labels) if labels else (None, [])
    if options.output:
        save_arrays(options.output, results)

    if options.json:
        records = [_record(info, results[info.name], has_values=not options.output) for info in model.outputs]
        for record in records:
            if record["name"] == ranked:
                record["top"] = [[asdict(each) for each in row] for row in top]
        return json_text({"outputs": records})
    if top:
        return "\n\n".join(map(_ranking_text, top))
    return "\n".join(_output_text(info, results[info.name], has_values=not options.output) for info in model.outputs)


def _record(info: TensorInfo, array: Array, *, has_values: bool) -> dict[str, Any]:
    quantization = info.quantization and asdict(info.quantization)
    record = {"name": info.name, "dtype": str(array.dtype), "shape": array.shape, "quantization": quantization}
    return {**record, "values": array} if has_values else record


def _ranking_text(ranking: Sequence[Ranked]) -> str:
    width = max(len(str(each.index)) for each in ranking)
    return "\n".join(f"{each.score:8.4f}  {each.index:{width}}  {escaped(each.label)}" for each in ranking)


def _output_text(info: TensorInfo, array: Array, *, has_values: bool) -> str:
    heading = tensor_text(info.name, array.dtype, array.shape)
    if info.quantization is not None and isinstance(info.quantization.scale, float):
        heading += f", scale {info.quantization.scale:g}, zero point {info.quantization.zero_point}"
    if not has_values:
        return heading
    values = np.array2string(array, max_line_width=100, precision=5, threshold=_MOST_SHOWN)
    return f"{heading}\n{textwrap.indent(values, '  ')}"
