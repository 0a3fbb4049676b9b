import pytest

from tests.support.guards import run_guarded
from tests.support.onnx import assert_close, run_onnxruntime
from tests.support.random_graphs import RandomGraph
from tests.support.sampling import seeds


@pytest.mark.parametrize("seed", seeds(24, 72))
def test_a_random_graph_agrees_with_onnxruntime_and_stays_inside_its_arrays(target, seed):
    graph = RandomGraph(seed)
    found = run_guarded(target.load(graph.model, threads=1 + seed % 3), graph.feeds)
    for name, expected in run_onnxruntime(graph.model, graph.feeds).items():
        assert_close(found[name], expected, 1e-4)
