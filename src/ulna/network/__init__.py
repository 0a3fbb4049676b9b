"""`Network`, which builds a model in Python: a facade over `ulna.layers` that never hands out a node.

A method's annotations say how its `arguments` are checked. The `recorder` then lowers the call, to learn its results'
types, and keeps it in `records` as plain data. Those are all that a pickle holds, and `source` replays them for
`load`. The methods are in a file for each family of layers, and reach their operands through `operands`.
"""

from __future__ import annotations

from ulna.network.arithmetic import Arithmetic
from ulna.network.detection import Detection
from ulna.network.indexing import Indexing
from ulna.network.linear import Linear
from ulna.network.movement import Movement
from ulna.network.normalization import Normalization
from ulna.network.pictures import Pictures
from ulna.network.ports import Ports
from ulna.network.recurrent import Recurrent
from ulna.network.reduction import Reduction
from ulna.network.tensor import Tensor

__all__ = ["Network", "Tensor"]


class Network(Ports, Arithmetic, Linear, Pictures, Normalization, Reduction, Movement, Indexing, Recurrent, Detection):
    """A model under construction, which `ulna.load` compiles. Each method adds a layer, and gives its tensors.

    An operand is a `Tensor` of this network, or a constant: a NumPy array, a number or a list, which is copied.
    `name` names a layer and its tensor, and `quantization` is that of the result of a layer on quantized tensors.
    A call that makes no sense raises a `ulna.Error`, and leaves the network as it was.
    """

    __module__ = "ulna"  # the name that pickles keep
