"""Takes ONNX models apart, and damages them in ways that still parse."""

import functools

import onnx
from onnx import AttributeProto, helper, numpy_helper

from tests.fuzz import damage
from tests.support.onnx import element_type


def parts(content):
    """A model for each output, with the operators that it stands for."""
    whole = onnx.load_model_from_string(content)
    if any(isinstance(name, bytes) for node in whole.graph.node for name in (node.name, *node.output)):
        return  # protobuf cannot write a name that is not UTF-8
    if len(list(_graphs(whole.graph))) > 1 or len(whole.graph.output) == 1:
        yield {node.op_type for graph in _graphs(whole.graph) for node in graph.node}, content
        return
    for last in whole.graph.node:
        outputs = [each for each in whole.graph.output if each.name in last.output]
        needed, nodes = {each.name for each in outputs}, []
        for node in reversed(whole.graph.node):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
                nodes.insert(0, node)
        if outputs:
            kept = ([each for each in field if each.name in needed] for field in _sources(whole.graph))
            graph = helper.make_graph(nodes, "part", next(kept), outputs, next(kept))
            part = helper.make_model(graph, opset_imports=whole.opset_import, functions=whole.functions, ir_version=10)
            yield {node.op_type for node in nodes}, part.SerializeToString()


def mutated(rng, sample, other):
    """`other` is a sample to borrow from."""
    model, donor = (onnx.load_model_from_string(each.content) for each in (sample, other))
    versions, count = {sample.content}, rng.choice([1, 1, 1, 2, 2, 3])
    while len(versions) <= count:  # many a mutation finds nothing to change
        graph = rng.choice(list(_graphs(model.graph)))
        node, mutation = rng.choice(graph.node or [onnx.NodeProto()]), rng.choice(_MUTATIONS)
        mutation(rng, model=model, graph=graph, node=node, donor=donor, sample=sample)
        versions.add(model.SerializeToString())
    return model.SerializeToString()


def _graphs(graph):
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from _graphs(attribute.g)


def _sources(graph):
    return graph.input, graph.initializer


def _array(tensor):
    """None if an earlier change has spoiled it."""
    try:
        return None if tensor.data_type == tensor.STRING else numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError):
        return None


def _store(tensor, array):
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _declare(value, sizes):
    dims = value.type.tensor_type.shape.dim
    del dims[:]
    for size in sizes:
        dims.add(dim_value=size)


def _some(rng, field):
    return [rng.choice(field)] if field else []


# Mutations


def _change_attribute(rng, node, **rest):
    for attribute in _some(rng, node.attribute):
        if attribute.type == AttributeProto.TENSOR:
            rng.choice([_change_elements, _reshape_constant])(rng, graph=onnx.GraphProto(), tensors=[attribute.t])
        else:
            _change_fields(rng, attribute, ["i", "f", "s", "ints", "floats", "strings"])


def _add_attribute(rng, node, **rest):
    if onnx.defs.has(node.op_type, node.domain):
        known = onnx.defs.get_schema(node.op_type, node.domain).attributes
        for name in _some(rng, sorted(known.keys() - {each.name for each in node.attribute})):
            added = node.attribute.add(name=name, type=int(known[name].type))
            match added.type:
                case AttributeProto.INT:
                    added.i = damage.integer(rng, 0)
                case AttributeProto.FLOAT:
                    added.f = damage.real(rng)
                case AttributeProto.INTS:
                    added.ints[:] = [rng.choice([1, damage.integer(rng, 1)]) for _ in range(rng.choice([1, 2, 2, 4]))]


def _drop_attribute(rng, node, **rest):
    for attribute in _some(rng, node.attribute):
        node.attribute.remove(attribute)


def _change_elements(rng, graph, tensors=(), **rest):
    for tensor in _some(rng, tensors or graph.initializer):
        if (array := _array(tensor)) is not None:
            _store(tensor, damage.elements(rng, array))


def _reshape_constant(rng, graph, tensors=(), **rest):
    for tensor in _some(rng, tensors or graph.initializer):
        array, sizes = _array(tensor), damage.shape(rng, tensor.dims)
        if array is not None and damage.is_small(sizes):
            _store(tensor, damage.resized(array, sizes))
        else:
            tensor.dims[:] = sizes


def _reshape_input(rng, graph, **rest):
    """Often with all the inputs of its shape, which may have to agree."""
    for chosen in _some(rng, graph.input):
        old, is_alone = chosen.type.tensor_type.shape.SerializeToString(), rng.random() < 0.5
        sizes = damage.shape(rng, [dim.dim_value or -1 for dim in chosen.type.tensor_type.shape.dim])
        for value in [chosen] if is_alone else graph.input:
            if value.type.tensor_type.shape.SerializeToString() == old:
                _declare(value, sizes)


def _loosen_input(rng, graph, **rest):
    for value in _some(rng, graph.input):
        _declare(value, [rng.choice([-1, dim.dim_value or -1]) for dim in value.type.tensor_type.shape.dim])
        if rng.random() < 0.1:
            value.type.tensor_type.ClearField("shape")


def _retype(rng, graph, **rest):
    """One input or constant, or all those of one type."""
    typed = [(each.type.tensor_type.elem_type, each) for each in graph.input]
    typed += [(each.data_type, each) for each in graph.initializer]
    dtype, is_alone = rng.choice(damage.DTYPES), rng.random() < 0.5
    for code, chosen in _some(rng, typed):
        for each in [chosen] if is_alone else [each for other, each in typed if other == code]:
            if isinstance(each, onnx.ValueInfoProto):
                each.type.tensor_type.elem_type = element_type(dtype)
            elif (array := _array(each)) is not None:
                _store(each, damage.converted(array, dtype))


def _freeze_input(rng, graph, sample, **rest):
    for value in graph.input[:] if rng.random() < 0.3 else _some(rng, graph.input):
        if (feed := sample.feeds.get(value.name)) is not None:
            feed = damage.elements(rng, feed) if rng.random() < 0.5 else feed
            graph.initializer.append(numpy_helper.from_array(feed, value.name))
            graph.input.remove(value)


def _feed_constant(rng, model, **rest):
    for tensor in _some(rng, model.graph.initializer):
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        model.graph.initializer.remove(tensor)


def _rewire(rng, graph, node, **rest):
    names = ["", *(each.name for field in _sources(graph) for each in field)]
    names += [name for each in graph.node if each != node for name in each.output]
    node.input[:] = damage.items(rng, node.input, lambda _: rng.choice(names))


def _change_outputs(rng, graph, node, **rest):
    node.output[:] = damage.items(rng, node.output, lambda _: rng.choice(["", f"new{rng.randrange(99)}"]))
    if rng.random() < 0.8:
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)


def _change_operator(rng, model, node, donor, **rest):
    for other in donor.graph.node[-1:]:
        node.op_type, node.domain = other.op_type, other.domain
        del node.attribute[:], model.opset_import[:], node.input[len(other.input) :]
        node.attribute.extend(other.attribute)
        model.opset_import.extend(donor.opset_import)


def _change_opset(rng, model, **rest):
    for opset in model.opset_import[:1]:
        opset.version = rng.randrange(28)


def _change_anything(rng, model, **rest):
    _change_fields(rng, rng.choice(list(_messages(model))))


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(each)


def _change_fields(rng, message, names=None):
    for field, value in _some(rng, [pair for pair in message.ListFields() if names is None or pair[0].name in names]):
        if field.message_type or field.enum_type:
            message.ClearField(field.name)
        elif isinstance(value, int | float | str | bytes):
            setattr(message, field.name, _changed(rng, field, value))
        else:
            value[:] = damage.items(rng, value, functools.partial(_changed, rng, field))


def _changed(rng, field, old):
    if isinstance(old, int):
        new = damage.integer(rng, old, 32 if field.type == field.TYPE_INT32 else 64)
        return abs(new) if field.type == field.TYPE_UINT64 else new
    if isinstance(old, float):
        return damage.real(rng)
    if isinstance(old, str):
        return rng.choice(["", old + "{0}", old[:-1]])
    return damage.content(rng, old, b"...->,") if old else b"?"


_MUTATIONS = [
    *[_change_attribute, _change_elements, _reshape_constant, _reshape_input] * 3,
    *[_add_attribute, _retype, _freeze_input, _rewire] * 2,
    *[_drop_attribute, _loosen_input, _feed_constant, _change_outputs, _change_operator, _change_opset],
    _change_anything,
]
