"""What a file says besides its operators: names, signatures, shapes and weights. And files that are not sound."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from tests.support.tflite import Model, constant, feed, op, pack, random, random_feed
from ulna import Quantization, TensorInfo
from ulna.importers import flatbuffer
from ulna.importers.model_file import ModelFile
from ulna.importers.request import Request
from ulna.importers.tflite import options
from ulna.importers.tflite import schema as declared
from ulna.importers.tflite.operator_names import BUILTIN_NAMES

X = np.float32([1, -2])


def load(content, **settings):
    return ulna.load(content, backends=["CpuRef"], **settings)


def signature(key, inputs, outputs, subgraph=0):
    maps = ([schema.TensorMapT(name, index) for name, index in side.items()] for side in (inputs, outputs))
    return schema.SignatureDefT(*maps, key, subgraph)


def two_outputs():
    """Tensors 0, 1 and 2 are the input, its negative and its absolute value."""
    x = feed(X, name="x:0")
    return Model(op("NEG", x, name="neg:0"), op("ABS", x, name="abs:0")).tables()


def two_signatures():
    tables = two_outputs()
    other = two_outputs().subgraphs[0]
    other.outputs = [2]
    tables.subgraphs.append(other)
    tables.signatureDefs = [signature("both", {"a": 0}, {"b": 1, "c": 2}), signature("one", {"d": 0}, {"e": 2}, 1)]
    return pack(tables)


def test_ports_describe_the_tensors():
    record = Quantization(0.5, 3)
    x = feed(np.zeros((1, 4), np.uint8), record, name="in", dynamic_axes=[0])
    model = load(Model(op("DEQUANTIZE", x, dtype=np.float32, name="out")).content)
    assert model.inputs == (TensorInfo("in", (None, 4), np.dtype(np.uint8), record),)
    assert model.outputs == (TensorInfo("out", (None, 4), np.dtype(np.float32)),)
    assert [(each.name, each.op) for each in model.placement] == [("out", "DEQUANTIZE")]


def test_exact_shapes_replace_the_declared_ones():
    content = Model(op("NEG", feed(X, dynamic_axes=[0]))).content
    assert ModelFile(content).read(Request(shapes=((7,),))).outputs[0].type.shape == (7,)


def test_a_signature_names_the_ports_but_the_subgraph_orders_them():
    tables = two_outputs()
    tables.signatureDefs = [signature("serve", {"value": 0}, {"absolute": 2, "negative": 1, "opposite": 1})]
    model, out = load(pack(tables)), np.zeros(2, np.float32)
    assert [info.name for info in model.inputs] == ["value"]
    assert list(model.run({"value": X})) == ["negative", "opposite", "absolute"]
    assert model.run({"x:0": X}, out={"abs:0": out})["absolute"] is out
    assert out.tolist() == [1, 2]


def test_a_signature_is_picked_by_its_key():
    assert list(load(two_signatures(), signature="both").run({"a": X})) == ["b", "c"]
    assert load(two_signatures(), signature="one").run({"d": X})["e"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("content", "key", "message"),
    [
        (two_signatures, None, "several signatures; pick one of 'both', 'one'"),
        (two_signatures, "two", "no signature 'two'; it has 'both', 'one'"),
        (lambda: pack(two_outputs()), "serve", "no signature 'serve'; it has none"),
    ],
)
def test_a_wrong_choice_of_signature_lists_the_right_ones(content, key, message):
    with pytest.raises(ulna.Error, match=message):
        load(content(), signature=key)


def test_tensors_that_share_a_name_or_lack_one_stay_apart():
    tables = two_outputs()
    for tensor, name in zip(tables.subgraphs[0].tensors, [None, "y", "y"], strict=True):
        tensor.name = name
    results = load(pack(tables)).run({"tensor0": X})
    assert {name: result.tolist() for name, result in results.items()} == {"y": [-1, 2], "y:2": [1, 2]}


def test_inputs_and_constants_can_be_outputs(target):
    model = Model(feed(X), constant([4, 5]))
    assert [result.tolist() for result in target.load(model.content).run(X).values()] == [[1, -2], [4, 5]]


def test_weights_are_views_of_the_file():
    content = Model(op("FULLY_CONNECTED", feed(X), np.ones((3, 2), np.float32))).content
    (weights,) = (node.array for node in ModelFile(content).read(Request()).nodes if node.array is not None)
    assert np.shares_memory(weights, np.frombuffer(content, np.uint8))


@pytest.mark.parametrize("offset", [1024, 1025])
def test_weights_may_follow_the_flatbuffer_at_any_alignment(target, offset):
    tables = Model(op("ADD", feed(X), X)).tables()
    tables.buffers[1] = schema.BufferT(offset=offset, size=8)
    content = pack(tables).ljust(offset, b"\0") + np.float32([10, 20]).tobytes()
    assert [result.tolist() for result in target.load(content).run(X).values()] == [[11, 18]]
    with pytest.raises(ulna.ModelError, match="cut short"):
        load(content[:-1])


def test_quantization_records_on_floats_and_indices_mean_nothing():
    model = Model(op("GATHER", feed(X, Quantization(0.5, 1)), constant([1], Quantization(0.25, 1))))
    assert [result.tolist() for result in load(model.content).run(X).values()] == [[-2]]


def test_old_files_give_only_the_short_operator_code():
    tables = two_outputs()
    for code in tables.operatorCodes:
        code.builtinCode = 0
    assert [each.op for each in load(pack(tables)).placement] == ["NEG", "ABS"]


# The declared schema


def test_operator_names_match_the_schema():
    assert all(getattr(schema.BuiltinOperator, name) == code for code, name in BUILTIN_NAMES.items())
    assert all(getattr(schema.TensorType, name.upper()) == code for code, name in enumerate(declared.TENSOR_TYPES))


@pytest.mark.parametrize("kind", [kind for kind in vars(options).values() if hasattr(kind, "TAG")])
def test_options_have_the_schemas_tags_and_defaults(kind):
    assert getattr(schema.BuiltinOptions, kind.__name__) == kind.TAG
    for name, default in vars(getattr(schema, kind.__name__ + "T")()).items():
        value = getattr(kind(), "".join(f"_{each.lower()}" if each.isupper() else each for each in name))
        assert value == default if isinstance(value, int | float) else not default


# Refusals


def test_every_unsupported_operator_is_listed_at_once():
    first = op("SKIP_GRAM", feed(X), name="first")
    second = op("MyOperator", op("NEG", first, name="innocent"), name="second")
    tables = Model(op("SKIP_GRAM", second, name="third"), op("ABS", feed(X, name="text"), name="fourth")).tables()
    tables.operatorCodes[-1].builtinCode = 9999
    tables.subgraphs[0].tensors[-2].type = schema.TensorType.STRING
    with pytest.raises(ulna.UnsupportedError) as caught:
        load(pack(tables))
    for part in ["SKIP_GRAM ('first', 'third')", "CUSTOM:MyOperator ('second')", "BUILTIN:9999 ('fourth')", "'text'"]:
        assert part in str(caught.value)
    assert "innocent" not in str(caught.value)


def test_an_option_from_a_newer_schema_is_refused(monkeypatch):
    monkeypatch.setattr(options.GatherOptions, "declared_slots", frozenset([0]))
    with pytest.raises(ulna.UnsupportedError, match="field 1 of GatherOptions"):
        load(Model(op("GATHER", feed(X.reshape(1, 2)), [[0]], axis=1, batch_dims=1)).content)


def altered(part, **fields):
    """A model that adds a quantized constant, with some fields of one of its tables replaced."""
    x = feed(np.int8([1, 2]), Quantization(0.5))
    tables = Model(op("ADD", x, constant(x.array, x.quantization), fused_activation_function="RELU")).tables()
    (subgraph,) = tables.subgraphs
    parts = dict(zip(["input", "weights", "output"], subgraph.tensors, strict=True))
    parts |= {"model": tables, "subgraph": subgraph, "operator": subgraph.operators[0]}
    parts["record"] = parts["weights"].quantization
    for name, value in fields.items():
        assert hasattr(parts[part], name)
        setattr(parts[part], name, value)
    return pack(tables)


@pytest.mark.parametrize(
    ("part", "fields", "message"),
    [
        ("output", {"type": schema.TensorType.INT4}, "int4 are supported only as constants"),
        ("weights", {"isVariable": True}, "variable"),
        ("weights", {"externalBuffer": 1}, "outside the model's file"),
        ("record", {"detailsType": schema.QuantizationDetails.CustomQuantization}, "custom"),
        ("output", {"type": schema.TensorType.INT32}, "quantized to int32"),
    ],
)
def test_unsupported_tensors_are_refused(part, fields, message):
    with pytest.raises(ulna.UnsupportedError, match=f"ADD.*{message}"):
        load(altered(part, **fields))


# Damage


@pytest.mark.parametrize(
    ("part", "fields", "message"),
    [
        ("model", {"version": 4}, "version 4"),
        ("model", {"subgraphs": []}, "subgraph 0, but has 0"),
        ("subgraph", {"inputs": [7]}, "tensor 7, but has 3"),
        ("subgraph", {"outputs": [-1]}, "tensor -1"),
        ("subgraph", {"outputs": []}, "no outputs"),
        ("operator", {"opcodeIndex": 1}, "operator code 1"),
        ("operator", {"inputs": [0]}, "input 1 is missing"),
        ("operator", {"inputs": [0, 2]}, "read before it is written"),
        ("operator", {"outputs": []}, "no output"),
        ("operator", {"outputs": [2, 2]}, "gives 1 results"),
        ("operator", {"builtinOptionsType": 1}, "must be AddOptions"),
        ("input", {"shape": [-2]}, "cannot have shape"),
        ("input", {"shape": [3]}, "do not broadcast"),
        ("weights", {"shape": [3]}, "has 2 bytes of data"),
        ("weights", {"type": schema.TensorType.INT4}, "2 of int4, but has 2 bytes"),
        ("weights", {"sparsity": schema.SparsityParametersT([0])}, "cannot have 0 levels"),
        ("weights", {"buffer": 5}, "buffer 5"),
        ("record", {"scale": [np.nan]}, "positive and finite"),
        ("record", {"zeroPoint": [128]}, "zero point"),
        ("record", {"scale": [1, 2, 3]}, "3 scales"),
        ("output", {"type": schema.TensorType.BOOL}, "declares it as bool"),
    ],
)
def test_an_inconsistent_file_is_a_model_error(part, fields, message):
    with pytest.raises(ulna.ModelError, match=message):
        load(altered(part, **fields))


def small_network():
    rng = np.random.default_rng(0)
    window = {"stride_h": 1, "stride_w": 2}
    weights = constant(random(rng, (2, 2, 2, 2), np.int8), Quantization((0.01, 0.02), 0, 0))
    x = op("CONV_2D", random_feed(rng, (1, 4, 4, 2), np.int8, dynamic_axes=[0]), weights, [1, 2], **window)
    x = op("DEPTHWISE_CONV_2D", x, constant(weights.array[:1], Quantization(0.01)), None, **window)
    x = op("RESIZE_BILINEAR", op("PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]]), [3, 4], align_corners=True)
    x = op("AVERAGE_POOL_2D", x, filter_height=2, filter_width=2, **window)
    x = op("STRIDED_SLICE", op("GATHER", x, [1, 0], axis=1), [0, 1], [1, 2], [1, 1], shrink_axis_mask=2)
    x = op("DEQUANTIZE", op("RESHAPE", op("CONCATENATION", x, x, axis=1), [-1, 8]), dtype=np.float32)
    x = op("FULLY_CONNECTED", op("MEAN", x, [0], keep_dims=True), random(rng, (2, 8)), random(rng, 2))
    return Model(op("SOFTMAX", x, beta=1.0)).content


def test_a_file_cut_short_is_a_model_error():
    content = small_network()
    assert [each.shape for each in load(content).run(np.zeros((1, 4, 4, 2), np.int8)).values()] == [(1, 2)]
    # The last bytes are only the terminator and the padding of a string or a vector.
    for length in range(0, len(content) - 4, 3):
        with pytest.raises(ulna.ModelError):
            load(content[:length])


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(struct.pack("<I4si", 8, b"TFL3", 100), id="a vtable before the file"),
        pytest.param(struct.pack("<I4siHH", 8, b"TFL3", -4, 60, 4), id="a vtable that runs past the end"),
        pytest.param(struct.pack("<I4siHH", 8, b"TFL3", -4, 2, 4), id="a vtable shorter than its header"),
    ],
)
def test_a_bad_vtable_is_a_model_error(content):
    with pytest.raises(ulna.ModelError, match="damaged"):
        flatbuffer.root(content, declared.Model)
