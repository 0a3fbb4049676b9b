"""The former home of these helpers, for the tests that still import them from here."""

from tests.support.onnx import integers
from tests.support.onnx_packs import Fed, assert_rows_agree, node, packed

__all__ = ["Fed", "assert_rows_agree", "integers", "node", "packed"]
