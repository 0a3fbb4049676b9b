"""Takes TFLite models apart, and damages them in ways that still parse."""

import copy
import functools
import pickle
import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tests.fuzz import damage
from tests.support.tflite import pack, type_code

_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {type_code(dtype): dtype for dtype in damage.DTYPES}
_MOST_ALIKE = 3
"""Of the parts of one model that end in one operator."""


def parts(content):
    """A model for each output, with the operators that it stands for."""
    whole = schema.ModelT.InitFromPackedBuf(content)
    graph = whole.subgraphs[0]
    if len(whole.subgraphs) > 1 or len(graph.outputs) == 1 or whole.signatureDefs:
        yield {_name(whole, each) for graph in whole.subgraphs for each in graph.operators or ()}, content
        return
    names = []
    for last in (each for each in graph.operators or () if set(each.outputs) & set(graph.outputs)):
        names.append(_name(whole, last))
        if names.count(names[-1]) <= _MOST_ALIKE:
            yield names[-1:], pack(_part(whole, last))


def _name(model, operator):
    code = model.operatorCodes[operator.opcodeIndex]
    return code.customCode.decode() if code.customCode else _NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]


def _part(whole, last):
    graph, needed, operators = whole.subgraphs[0], set(last.outputs), []
    for operator in reversed(graph.operators):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs, operator.outputs, _listed(operator.intermediates))
            operators.insert(0, copy.copy(operator))
    numbers = {old: new for new, old in enumerate(sorted(needed - {-1}))}
    tensors, codes = [copy.copy(graph.tensors[old]) for old in numbers], []
    buffers = [schema.BufferT(), *(whole.buffers[tensor.buffer] for tensor in tensors if tensor.buffer)]
    for number, tensor in enumerate((tensor for tensor in tensors if tensor.buffer), 1):
        tensor.buffer = number
    for operator in operators:
        codes.append(whole.operatorCodes[operator.opcodeIndex])
        operator.opcodeIndex = len(codes) - 1
        for field in ("inputs", "outputs", "intermediates"):
            setattr(operator, field, [numbers.get(old, -1) for old in _listed(getattr(operator, field))])
    inputs = [numbers[old] for old in _listed(graph.inputs) if old in numbers]
    return schema.ModelT(
        3, codes, [schema.SubGraphT(tensors, inputs, operators[-1].outputs, operators)], buffers=buffers
    )


def mutated(rng, sample, other):
    """`other` is a sample to borrow from."""
    while True:
        model, donor = (pickle.loads(_pickled(each.content)) for each in (sample, other))
        versions, count = {pickle.dumps(model)}, rng.choice([1, 1, 1, 2, 2, 3])
        while len(versions) <= count:  # many a mutation finds nothing to change
            graph = rng.choice([each for each in model.subgraphs if each.tensors])
            operator, mutation = rng.choice(graph.operators or [schema.OperatorT()]), rng.choice(_MUTATIONS)
            mutation(rng, model=model, graph=graph, operator=operator, donor=donor, sample=sample)
            versions.add(pickle.dumps(model))
        if rng.random() < 0.1:  # last, since the other changes rely on the indices
            _change_field(rng, rng.choice(list(_tables(model))))
        try:
            return pack(model)
        except (TypeError, struct.error):
            continue  # a number does not fit its field


@functools.cache
def _pickled(content):
    """Far quicker to copy than to parse again."""
    return pickle.dumps(schema.ModelT.InitFromPackedBuf(content))


def _listed(vector):
    return [] if vector is None else np.asarray(vector).tolist()


def _some(rng, items):
    return [rng.choice(items)] if items else []


def _array(model, tensor):
    """None unless it is a plain constant."""
    data, dtype = model.buffers[tensor.buffer].data, _DTYPES.get(tensor.type)
    if data is None or dtype is None or not damage.is_small(shape := _listed(tensor.shape)):
        return None
    return data.view(dtype).reshape(shape) if len(data) == np.prod(shape) * dtype.itemsize else None


def _store(model, tensor, array):
    tensor.shape, tensor.type, tensor.buffer = list(array.shape), type_code(array.dtype), len(model.buffers)
    model.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))


def _constants(model, graph):
    return [(tensor, array) for tensor in graph.tensors if (array := _array(model, tensor)) is not None]


# Mutations


def _change_option(rng, operator, **rest):
    if operator.customOptions is not None:
        options = flexbuffers.Loads(operator.customOptions.tobytes()) if len(operator.customOptions) else None
        if isinstance(options, dict) and options:
            key = rng.choice(sorted(options))
            options[key] = rng.choice([damage.integer(rng, 1), damage.integer(rng, 1), damage.real(rng), "", [1], None])
            operator.customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
    elif options := operator.builtinOptions or operator.builtinOptions2:
        _change_field(rng, options)


def _change_elements(rng, model, graph, **rest):
    for tensor, array in _some(rng, _constants(model, graph)):
        _store(model, tensor, damage.elements(rng, array))


def _reshape(rng, model, graph, **rest):
    """An input, a constant or a variable; often with all those of its shape, which may have to agree."""
    results = {index for operator in graph.operators or () for index in _listed(operator.outputs)}
    sources = [tensor for index, tensor in enumerate(graph.tensors) if index not in results]
    for chosen in _some(rng, sources):
        old = _listed(chosen.shape)
        sizes = damage.shape(rng, old, 32)
        for tensor in [chosen] if rng.random() < 0.6 else [each for each in sources if _listed(each.shape) == old]:
            if (array := _array(model, tensor)) is not None and damage.is_small(sizes):
                _store(model, tensor, damage.resized(array, sizes))
            tensor.shape = sizes


def _loosen_input(rng, graph, **rest):
    for index in _some(rng, _listed(graph.inputs)):
        graph.tensors[index].shapeSignature = [rng.choice([-1, size]) for size in _listed(graph.tensors[index].shape)]


def _retype(rng, model, graph, **rest):
    """One tensor, or all those of one type."""
    chosen, dtype = rng.choice(graph.tensors), rng.choice(damage.DTYPES)
    for tensor in [chosen] if rng.random() < 0.5 else [each for each in graph.tensors if each.type == chosen.type]:
        if (array := _array(model, tensor)) is not None:
            _store(model, tensor, damage.converted(array, dtype))
        tensor.type = type_code(dtype)


def _change_quantization(rng, graph, **rest):
    tensor = rng.choice([each for each in graph.tensors if each.quantization] or graph.tensors)
    if tensor.quantization is None or rng.random() < 0.2:
        axis = rng.randrange(len(_listed(tensor.shape)) or 1)
        count = min(abs([*_listed(tensor.shape), 2][axis]), 99)
        record = schema.QuantizationParametersT(None, None, [0.5 + i for i in range(count)], [0] * count)
        record.quantizedDimension, tensor.quantization = axis, rng.choice([record, record, None])
    else:
        _change_field(rng, tensor.quantization, ["scale", "scale", "zeroPoint", "zeroPoint", "quantizedDimension"])


def _freeze_input(rng, model, graph, sample, **rest):
    for index in _listed(graph.inputs) if rng.random() < 0.3 else _some(rng, _listed(graph.inputs)):
        feed = sample.feeds.get((graph.tensors[index].name or b"").decode())
        if feed is not None and feed.dtype in damage.DTYPES:
            _store(model, graph.tensors[index], damage.elements(rng, feed) if rng.random() < 0.5 else feed)
            graph.inputs = [each for each in _listed(graph.inputs) if each != index]


def _feed_constant(rng, model, graph, **rest):
    for tensor, _ in _some(rng, _constants(model, graph)):
        tensor.buffer, graph.inputs = 0, [*_listed(graph.inputs), graph.tensors.index(tensor)]


def _rewire(rng, graph, operator, **rest):
    owner, field = rng.choice([(operator, "inputs")] * 5 + [(operator, "outputs"), (graph, "outputs")])
    new = damage.items(rng, _listed(getattr(owner, field)), lambda _: rng.randrange(-1, len(graph.tensors)))
    setattr(owner, field, new)


def _change_operator(rng, model, operator, donor, **rest):
    for other in (donor.subgraphs[0].operators or [])[-1:]:
        model.operatorCodes.append(donor.operatorCodes[other.opcodeIndex])
        wiring = {"inputs": operator.inputs, "outputs": operator.outputs, "opcodeIndex": len(model.operatorCodes) - 1}
        vars(operator).update(vars(other) | wiring)


def _tables(table):
    yield table
    for value in vars(table).values():
        for each in value if isinstance(value, list) else [value]:
            if hasattr(each, "Pack"):
                yield from _tables(each)


def _change_field(rng, table, names=None):
    for name in _some(rng, names or [name for name, value in vars(table).items() if value is not None]):
        old = getattr(table, name)
        if isinstance(old, bool):
            new = not old
        elif isinstance(old, int):
            new = damage.integer(rng, old, 32)
        elif isinstance(old, float):
            new = damage.real(rng)
        elif isinstance(old, np.ndarray) and old.dtype.kind == "f":
            new = damage.items(rng, old.tolist(), lambda _: damage.real(rng))
        elif isinstance(old, np.ndarray):
            change = functools.partial(damage.integer, rng, bits=8 * old.itemsize)
            new = np.array(damage.items(rng, old.tolist(), change), np.int64).astype(old.dtype)
        else:
            new = old[:-1] if isinstance(old, list) else None
        setattr(table, name, new)


_MUTATIONS = [
    *[_change_option, _change_elements, _reshape] * 3,
    *[_change_quantization, _retype, _rewire] * 2,
    *[_reshape, _loosen_input, _freeze_input, _feed_constant, _change_operator],
]
