"""A dynamically quantized model, one stretch at a time.

Its whole output says little. Of its million activations, a few lie within a rounding error of a tie, and one that
falls the other way spreads until every later layer is off by its own quantization noise. ONNX Runtime's default and
plain kernels part in this way on most sentences. Here each layer starts from the peer's integers, so nothing spreads.
"""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks.agreement import FLOAT_LIMIT, relative_error
from benchmarks.models import stored_feeds
from tests.models.folder import model_path


@functools.cache
def cut_at_each_quantizer(name):
    """The model with each quantizer's results as further outputs, and read from further inputs; feeds; answers."""
    model, feeds = onnx.load(model_path(name)), stored_feeds(model_path(name))
    quantizers = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    model.graph.output.extend(onnx.ValueInfoProto(name=each) for node in quantizers for each in node.output)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = dict(zip((each.name for each in model.graph.output), session.run(None, feeds), strict=True))
    given = {each: f"given {each}" for node in quantizers for each in node.output}
    for node in model.graph.node:
        node.input[:] = [given.get(each, each) for each in node.input]
    for name, alias in given.items():
        feeds[alias] = expected[name]
        element = onnx.helper.np_dtype_to_tensor_dtype(expected[name].dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(alias, element, expected[name].shape))
    return model.SerializeToString(), feeds, expected


@pytest.mark.parametrize("name", ["minilm_int8"])
def test_from_the_same_integers_each_stretch_gives_the_same_integers_but_for_ties(name, target):
    model, feeds, expected = cut_at_each_quantizer(name)
    found = target.load(model, threads=2).run(feeds)
    for output, array in expected.items():
        if array.dtype == np.uint8:
            steps = np.abs(found[output].astype(int) - array)
            assert steps.max() <= 1 and np.count_nonzero(steps) <= array.size // 1000, output
        else:
            assert relative_error(found[output], array) <= FLOAT_LIMIT, output
