"""A network as `load` reads it."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterator, Sequence
from functools import partial

from ulna.errors import Error, ModelError
from ulna.importers.custom import unmatched_operator
from ulna.importers.request import Request, Shapes
from ulna.ir.graph import Graph, Port
from ulna.layers.builder import Builder, output_port
from ulna.network import Network
from ulna.network.records import LayerCall
from ulna.network.tensor import Value


class NetworkSource:
    """The calls that a network has had so far. Later ones change nothing here."""

    def __init__(self, network: Network) -> None:
        self._calls = tuple(network._calls)

    def network(self) -> Network:
        """A new network that has had the same calls."""
        network = Network()
        for call in self._calls:
            network._append(call)
        return network

    def digest(self) -> str:
        """Digest the calls, with their weights."""
        digest, calls = hashlib.sha256(), [(call.method, call.arguments) for call in self._calls]
        digest.update(pickle.dumps(calls, 5, buffer_callback=lambda weights: digest.update(weights.raw())))
        return digest.hexdigest()

    def read(self, request: Request) -> Graph:
        if request.signature is not None:
            raise Error("signature is for TFLite models; a Network has none")
        for name in request.operators:
            raise unmatched_operator(name, is_built_in=False, custom=())
        if request.outputs is None and not any(call.method == "output" for call in self._calls):
            raise ModelError("the network has no outputs; name one with its method output")
        network = Network()
        with Builder() as builder:
            for call in self._calls if request.shapes is None else _with_shapes(self._calls, request.shapes):
                name = call.arguments["name"]
                if call.method == "input":
                    with builder.port(name):
                        network._lower(call)
                elif call.method != "output":
                    with builder.layer(name, call.method, outputs=call.outputs):
                        network._lower(call)
            builder.raise_refusals()
            for call in self._calls:
                if call.method == "output":
                    network._lower(call)
            outputs = [_port(network, name, value) for name, value in network._outputs.items()]
            written = (name for call in self._calls if call.method != "input" for name in call.outputs)
            inner = {name: partial(_port, network, name, network._values[name]) for name in written}
            return request.applied_to(builder.finish(network._inputs, outputs), inner)


def _with_shapes(calls: Sequence[LayerCall], shapes: Shapes) -> Iterator[LayerCall]:
    remaining = iter(shapes)
    for call in calls:
        is_input = call.method == "input"
        yield call._replace(arguments={**call.arguments, "shape": next(remaining)}) if is_input else call


def _port(network: Network, name: str, value: Value) -> Port:
    labels = [size if isinstance(size, str) else None for size in network._labelled(value.stored.shape)]
    return output_port(name, value.stored, value.quantization, labels)
