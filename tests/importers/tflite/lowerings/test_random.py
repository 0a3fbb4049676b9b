"""Random numbers."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import ulna
from tests.support.hosted import Hosted
from tests.support.tflite import Model, feed, op, pack

LOGITS = np.float32([[0, 1, -np.inf, 2, -1], [500, 501, 499, np.nan, 500]])
DRAWS = {
    "uniform": lambda: op("RANDOM_UNIFORM", feed(np.int32([3, 7])), dtype=np.float32),
    "normal": lambda: op("RANDOM_STANDARD_NORMAL", [2, 3, 4], dtype=np.float32),
    "classes": lambda: op("MULTINOMIAL", feed(LOGITS), feed(np.int32(21)), dtype=np.int64),
}


def seeded(model, seed, seed2):
    tables = model.tables()
    (operator,) = tables.subgraphs[0].operators
    operator.builtinOptionsType = schema.BuiltinOptions.RandomOptions
    operator.builtinOptions = schema.RandomOptionsT(seed, seed2)
    return pack(tables)


@pytest.mark.parametrize("kind", DRAWS)
def test_a_seed_gives_litert_s_series(target, kind):
    model = Model(DRAWS[kind]())
    content = seeded(model, 1234567, -3)
    loaded, peer = Hosted(target).load(content), Interpreter(model_content=content)
    peer.allocate_tensors()
    for _ in range(3):
        for details in peer.get_input_details():
            peer.set_tensor(details["index"], model.feeds[details["name"]])
        peer.invoke()
        (found,) = loaded.run(model.feeds).values()
        expected = peer.get_tensor(peer.get_output_details()[0]["index"])
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


def test_without_a_seed_each_operator_and_each_load_draws_anew():
    content = Model(DRAWS["normal"](), DRAWS["normal"]()).content
    draws = [each.tobytes() for _ in range(2) for each in ulna.load(content).run({}).values()]
    assert len(set(draws)) == 4


def test_a_negative_size_is_refused():
    with pytest.raises(ulna.ModelError, match="at least 0, not -1"):
        ulna.load(Model(op("RANDOM_UNIFORM", [2, -1], dtype=np.float32)).content)
