"""Where tensors enter and leave a network, and where they change type."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import ModelError
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32, INT32, is_integer
from ulna.ir.types import Quantization
from ulna.layers.armnn import activations
from ulna.layers.builder import constant, input_port, size_tensor
from ulna.layers.quantized import conversion
from ulna.layers.tensor import elementwise, movement
from ulna.network.arguments import Constant, ElementType, Operand, element_type
from ulna.network.operands import Operands, constant_of
from ulna.network.recorder import layer
from ulna.network.tensor import Tensor, Value


class Ports(Operands):
    """Inputs, outputs, constants and types"""

    @layer
    def input(
        self,
        name: str,
        shape: Sequence[int | str | None],
        dtype: ElementType = "float32",
        *,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """The model's next input. A size that each run may choose is a name, which is only a label, or None."""
        if any(isinstance(size, int) and size < 0 for size in shape):
            raise ModelError(f"a size cannot be negative, as in {list(shape)}; a dynamic one is a name or None")
        port = input_port(name, element_type(dtype), shape, quantization)
        tensor = self._give(_declared(port.node, quantization))
        self._inputs.append(port)
        self._labels.update(zip(port.type.shape, port.labels, strict=True))
        return tensor

    @layer
    def output(self, name: str, tensor: Tensor) -> None:
        """Makes a tensor the model's next output, under its own name or a new one."""
        if name != tensor.name or name in self._outputs:
            self._require_unused(name)
        self._outputs[name] = self._value_of(tensor)
        self._names.add(name)

    @layer
    def constant(
        self,
        value: Constant,
        dtype: ElementType | None = None,
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A copy of `value`, which holds the integers if there is a `quantization`.

        Without a `dtype` an array keeps its own, and Python's numbers become float32 or int32.
        """
        return self._give(_declared(constant_of(value, None if dtype is None else element_type(dtype)), quantization))

    @layer
    def fill(
        self,
        shape: Sequence[int] | Tensor,
        value: Operand,
        dtype: ElementType = "float32",
        *,
        name: str | None = None,
    ) -> Tensor:
        """A tensor whose every element is `value`. For a quantized one, `quantize` it."""
        element = elementwise.cast(self._value(value, element_type(dtype)).real(), element_type(dtype))
        return self._give(Value(movement.broadcast_to(movement.reshape(element, ()), self._sizes(shape))))

    @layer
    def shape(self, x: Operand, *, name: str | None = None) -> Tensor:
        """The sizes of `x`, as a vector of int32. Layers that take a shape take such a tensor too."""
        return self._give(Value(size_tensor(self._value(x).stored.shape, INT32)))

    @layer
    def rank(self, x: Operand, *, name: str | None = None) -> Tensor:
        """The number of axes of `x`, as an int32 of rank 0."""
        return self._give(Value(constant(self._value(x).stored.rank, INT32)))

    @layer
    def cast(self, x: Operand, dtype: ElementType, *, name: str | None = None) -> Tensor:
        """Converts the stored numbers, whatever they stand for. Floats become integers by truncation, saturated."""
        return self._give(Value(elementwise.cast(self._value(x).stored, element_type(dtype))))

    @layer
    def quantize(
        self, x: Operand, dtype: ElementType, quantization: Quantization, *, name: str | None = None
    ) -> Tensor:
        """The nearest 8- or 16-bit integers to floats, or to another quantized tensor. Ties go to even."""
        integers = conversion.quantize(self._value(x, FLOAT32).real(), element_type(dtype), quantization)
        return self._give(Value(integers, quantization))

    @layer
    def dequantize(self, x: Tensor, *, name: str | None = None) -> Tensor:
        """The float32 numbers that a quantized tensor stands for."""
        value = self._value_of(x)
        if value.quantization is None:
            raise ModelError(f"the tensor {x.name!r} is plain {value.stored.dtype}, not quantized; see cast")
        return self._give(Value(value.real()))

    @layer
    def fake_quantization(self, x: Operand, low: float, high: float, *, name: str | None = None) -> Tensor:
        """The number of the nearest of 256 levels from `low` to `high`, as a float. It is not scaled back."""
        return self._give(Value(activations.fake_quantization(self._value(x).real(), low, high)))


def _declared(node: Node, quantization: Quantization | None) -> Value:
    value = Value(node, quantization)
    if quantization is not None:
        if not is_integer(node.dtype) or node.dtype.itemsize > 2:
            advice = "; a bias of wider integers needs none" if is_integer(node.dtype) else ""
            raise ModelError(f"quantization is for 8- and 16-bit integers, not {node.dtype}{advice}")
        value.real()  # which checks the zero points against the type, and the scales against the shape
    return value
