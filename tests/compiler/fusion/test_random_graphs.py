import numpy as np
import pytest

from tests.support.exactness import device_dependent
from tests.support.onnx import assert_close, assert_same_bits, run_onnxruntime
from tests.support.random_graphs import RandomGraph
from tests.support.sampling import seeds
from tests.support.targets import Target
from ulna.compiler.passes.expansion import expand_composites
from ulna.importers.model_file import ModelFile
from ulna.importers.request import Request
from ulna.ir import reference


def run_unoptimized(model, feeds, go_on_from=None):
    """Imports for these exact shapes, and evaluates each node. After an output, later nodes read `go_on_from`'s."""
    graph = expand_composites(ModelFile(model).read(Request(shapes=tuple(array.shape for array in feeds.values()))))
    values = {port.node: feeds[port.name] for port in graph.inputs}
    imposed = {port.node: go_on_from[port.name] for port in graph.outputs} if go_on_from else {}
    for node in graph.nodes:
        if node not in values:
            values[node] = reference.evaluate(node.op, [imposed.get(each, values[each]) for each in node.inputs])
    return {port.name: values[port.node] for port in graph.outputs}


@pytest.mark.parametrize("seed", seeds(12, 72))
def test_a_random_graph_agrees_with_its_unoptimized_self_and_onnxruntime(target, seed):
    graph = RandomGraph(seed)
    loaded = target.load(graph.model, threads=1 + seed % 3)
    for feeds in graph.runs:
        found = loaded.run(feeds)
        for judge in (run_unoptimized, run_onnxruntime):
            for name, expected in judge(graph.model, feeds).items():
                assert_close(found[name], expected, 1e-4)


@pytest.mark.parametrize("seed", seeds(6, 48))
def test_a_random_quantized_graph_gives_the_same_integers_everywhere(target, seed):
    graph = RandomGraph(seed, is_quantized=True)
    loaded, probed = target.load(graph.model, threads=1 + seed % 3), Target("CpuRef").load(graph.probed_model)
    for feeds in graph.runs:
        expected = probed.run(feeds)
        for name, found in loaded.run(feeds).items():
            assert_same_bits(found, expected[name])


@pytest.mark.parametrize("seed", seeds(6, 48))
def test_each_quantized_layer_is_within_a_step_of_its_unoptimized_self(seed):
    """Layer by layer, since later layers would magnify one step. Unoptimized, a product is made in float32."""
    graph = RandomGraph(seed, is_quantized=True)
    probed = Target("CpuRef").load(graph.probed_model)
    for feeds in graph.runs:
        found = probed.run(feeds)
        for name, expected in run_unoptimized(graph.probed_model, feeds, go_on_from=found).items():
            np.testing.assert_allclose(found[name].astype(int), expected, rtol=0, atol=1, err_msg=name)


@pytest.mark.parametrize("seed", seeds(6, 48))
def test_a_random_quantized_graph_leaves_nothing_to_a_devices_own_rounding(seed):
    assert not device_dependent(RandomGraph(seed, is_quantized=True).model)
