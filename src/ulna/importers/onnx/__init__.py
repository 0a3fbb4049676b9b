"""The ONNX importer.

`graph` walks the file's nodes, and hands each to its row of the table in `operators` as a `layer.Layer`. To add an
operator, write its function in `lowerings`, add its row, and add a case to the tests.
"""

from ulna.importers.onnx.graph import read_onnx
from ulna.importers.onnx.parsing import parse_onnx

__all__ = ["parse_onnx", "read_onnx"]
