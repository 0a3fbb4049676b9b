"""Run a model on pictures, sound or arrays, and print or save its outputs."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ulna import Error, TensorInfo
from ulna.cli.files import save_arrays
from ulna.cli.inputs import check_output, read_feeds
from ulna.cli.labels import Labels, labels_for, rank
from ulna.cli.options import add_input_arguments, add_json_argument, add_model_arguments, load_model
from ulna.cli.terminal import json_text, quantization_text, tensor_text
from ulna.scalar.dtypes import Array, is_float, is_integer
from ulna.tables import escaped

_MOST_SHOWN = 64
"""Of a larger output, only the corners are printed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser)
    parser.add_argument("--labels", type=Path, metavar="FILE", help="the classes' names, if the model has none")
    parser.add_argument("--output", type=Path, metavar="FILE.npz", help="save every output, by its name")
    add_json_argument(parser)


def execute(options: argparse.Namespace) -> str:
    if options.output:
        check_output(options.output, options, "--output", options.labels)
        if options.output.suffix.lower() != ".npz":
            raise Error(f"--output must name a .npz file, not {options.output}")
    model, labels = load_model(options), labels_for(options)
    results = model.run(read_feeds(model.inputs, options))
    records = output_records(model.outputs, results, labels, has_values=not options.output)
    if options.output:
        save_arrays(options.output, results)

    if options.json:
        return json_text({"outputs": records})
    rankings = "\n\n".join(_ranking_text(row) for record in records for row in record.get("top", ()))
    if rankings and (options.labels or len(records) == 1):
        return rankings
    outputs = "\n".join(_output_text(info, results[info.name], has_values=not options.output) for info in model.outputs)
    return f"{outputs}\n\n{rankings}" if rankings else outputs


def output_records(
    infos: Sequence[TensorInfo], results: Mapping[str, Array], labels: Labels | None, *, has_values: bool = True
) -> list[dict[str, Any]]:
    """What JSON has under `outputs`."""
    records = {info.name: _record(info, results[info.name], has_values=has_values) for info in infos}
    ranked, top = rank(infos, results, labels) if labels else (None, [])
    if ranked is not None:
        records[ranked]["top"] = [[asdict(each) for each in row] for row in top]
    return list(records.values())


def _record(info: TensorInfo, array: Array, *, has_values: bool) -> dict[str, Any]:
    quantization = info.quantization and asdict(info.quantization)
    record = {"name": info.name, "dtype": str(array.dtype), "shape": array.shape, "quantization": quantization}
    return {**record, "values": array} if has_values else record


def _ranking_text(ranking: Sequence[Mapping[str, Any]]) -> str:
    width = max(len(str(each["index"])) for each in ranking)
    return "\n".join(f"{each['score']:8.4f}  {each['index']:{width}}  {escaped(each['label'])}" for each in ranking)


def _output_text(info: TensorInfo, array: Array, *, has_values: bool) -> str:
    heading = tensor_text(info.name, array.dtype, array.shape)
    if info.quantization is not None:
        heading += f", {quantization_text(info.quantization)}"
    if not has_values:
        return heading
    values = np.array2string(array, max_line_width=100, precision=5, threshold=_MOST_SHOWN)
    if array.size > _MOST_SHOWN and (is_float(array.dtype) or is_integer(array.dtype)):
        # The corners say nothing of a classifier's answer.
        place = [int(index) for index in np.unravel_index(array.argmax(), array.shape)]
        values += f"\nthe largest is {array.max()!s}, at {place}; --json or --output gives them all"
    return f"{heading}\n{textwrap.indent(values, '  ')}"
