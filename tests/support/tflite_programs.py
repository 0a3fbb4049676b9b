"""Builds TFLite models that have subgraphs, variables or state, and runs them on LiteRT run after run."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.support.tflite import Model, Operator, Tensor, _code_table, assert_floats_close, constant


class Program(Model):
    """A subgraph, or a whole model. `effects` are tensors and operators to come first, in their order."""

    def __init__(self, inputs, outputs, effects=()):
        super().__init__(*inputs)
        for each in (*effects, *outputs):
            if isinstance(each, Operator):
                for tensor in each.inputs:
                    self._visit(tensor)
                self._operators.append(each)
            else:
                self._visit(each)
        for operator in self._operators:
            for tensor in operator.options.get("intermediates", ()):
                self._visit(tensor)
        self.outputs = outputs

    def tables(self):
        programs, codes, buffers = [self], [], [schema.BufferT()]
        # The list grows as operators name other subgraphs.
        subgraphs = [program._subgraph_table(programs, codes, buffers) for program in programs]
        return schema.ModelT(3, [_code_table(name) for name in codes], subgraphs, buffers=buffers)

    def _subgraph_table(self, programs, codes, buffers):
        return schema.SubGraphT(
            tensors=[self._tensor_table(tensor, buffers) for tensor in self._indices],
            inputs=[index for tensor, index in self._indices.items() if tensor.is_fed],
            outputs=[self._indices[tensor] for tensor in self.outputs],
            operators=[self._linked_table(operator, programs, codes) for operator in self._operators],
        )

    def _linked_table(self, operator, programs, codes):
        codes += [] if operator.name in codes else [operator.name]
        if "table" not in operator.options:
            return self._operator_table(operator, codes)
        table, kind = self._operator_table(replace(operator, options={}), codes), operator.options["table"] + "Options"
        table.intermediates = [self._indices[tensor] for tensor in operator.options["intermediates"]]
        fields = dict(operator.options["fields"])
        for name, value in fields.items():
            if isinstance(value, Program):
                programs += [] if value in programs else [value]
                fields[name] = programs.index(value)
        options = getattr(schema, kind + "T")(**fields)
        if hasattr(schema.BuiltinOptions, kind):
            table.builtinOptionsType, table.builtinOptions = getattr(schema.BuiltinOptions, kind), options
        else:
            table.builtinOptions2Type, table.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), options
        return table

    def stream_on_litert(self, runs):
        """One interpreter's outputs for each of several feeds in turn."""
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=self.content, experimental_op_resolver_type=kernels, num_threads=1)
        interpreter.allocate_tensors()
        for feeds in runs:
            for details in interpreter.get_input_details():
                interpreter.set_tensor(details["index"], feeds[details["name"]])
            interpreter.invoke()
            yield [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def operator(name, table, inputs, /, like=(), intermediates=(), **fields):
    """Its `outputs` are typed as the tensors of `like`. `fields` are as the schema spells them, and may be programs."""
    made = Operator(name, list(inputs), {"table": table, "fields": fields, "intermediates": intermediates})
    made.outputs = [Tensor(each.dtype, each.quantization, producer=made, stored_as=_type_of(each)) for each in like]
    return made


def _type_of(tensor):
    return {"type": tensor.stored_as["type"]} if "type" in tensor.stored_as else {}


def body(function, *like):
    """The subgraph that `function` makes of inputs like these. It gives tensors, and operators that are effects."""
    inputs = [
        Tensor(each.dtype, each.quantization, array=np.zeros((), each.dtype), is_fed=True, stored_as=_type_of(each))
        for each in like
    ]
    made = function(*inputs)
    return Program(inputs, [each for each in made if isinstance(each, Tensor)], made)


def state(shape, dtype=np.float32, quantization=None):
    return Tensor(np.dtype(dtype), quantization, stored_as={"isVariable": True, "shape": list(shape)})


def if_(condition, if_true, if_false, *arguments):
    first, second = body(if_true, *arguments), body(if_false, *arguments)
    made = operator(
        "IF", "If", [condition, *arguments], first.outputs, thenSubgraphIndex=first, elseSubgraphIndex=second
    )
    return made.outputs or made


def while_(test, step, *initial):
    subgraphs = {"condSubgraphIndex": body(test, *initial), "bodySubgraphIndex": body(step, *initial)}
    return operator("WHILE", "While", initial, initial, **subgraphs).outputs


def handle(name):
    like = Tensor(np.dtype(np.int32), stored_as={"type": schema.TensorType.RESOURCE})
    return operator("VAR_HANDLE", "VarHandle", [], [like], container="", sharedName=name).outputs[0]


def read(variable, like=None):
    like = like or constant(np.float32(0))
    return operator("READ_VARIABLE", "ReadVariable", [variable], [like]).outputs[0]


def assign(variable, value):
    return operator("ASSIGN_VARIABLE", "AssignVariable", [variable, value])


def initializer(**values):
    subgraph = Program([], [], [assign(handle(name), value) for name, value in values.items()])
    return operator("CALL_ONCE", "CallOnce", [], initSubgraphIndex=subgraph)


def assert_streams_agree(target, program, runs, *, tolerance=1e-5, peer=None):
    """A stream follows LiteRT, on `peer` if there is one, and `Model.run` then starts afresh. Integers are exact."""
    model = target.load(program.content)
    stream, expected = model.stream(), list((peer or program).stream_on_litert(runs))
    actual = [*map(stream.run, runs), model.run(runs[0])]
    for results, arrays in zip(actual, [*expected, expected[0]], strict=True):
        for (name, result), array in zip(results.items(), arrays, strict=True):
            if array.dtype.kind == "f":
                assert_floats_close(result, array, tolerance, name)
            else:
                np.testing.assert_array_equal(result, array, err_msg=name, strict=True)
