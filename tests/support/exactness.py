"""The devices at hand divide correctly and often sum alike, so equal results alone would prove little."""

from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.ir import ops, scalar
from ulna.ir.scalar import meaning


def device_dependent(model):
    """The nodes of the optimized graph that a device may round in its own way."""
    return [node for node in optimize(ModelFile(model).read()).nodes if _may_differ(node)]


def _may_differ(node):
    match node.op:
        case ops.Map(expr):
            return any(part.op in meaning.INEXACT and part.dtype.kind == "f" for part in scalar.walk(expr))
        case ops.Conv() | ops.MatMul() | ops.Reduce("add" | "mul") | ops.Pool("add" | "mul"):
            return node.dtype.kind == "f"
    return False
