import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, helper

import ulna
from tests.support import attention, tflite
from tests.support.onnx import Net, body, floats
from tests.support.runtime import counter, dense, till
from ulna.backends.cpu_acc import CpuAcc
from ulna.ir import dims


@pytest.fixture
def inspect(command):
    def inspect(content, flags=""):
        Path("model").write_bytes(content)
        return command(f"inspect model {flags}")

    return inspect


def refused(outcome):
    """The report of a command that also fails."""
    assert outcome.status == 1
    assert outcome.err.startswith("ulna: error: ")
    return type(outcome)(0, outcome.out, "")


def test_it_describes_a_model_and_compiles_nothing(inspect, monkeypatch):
    monkeypatch.setattr(CpuAcc, "link", lambda *_: pytest.fail("it compiled"))
    assert inspect(dense(), "--shape 5,16 --json").json == {
        "format": "ONNX",
        "signatures": [],
        "signature": None,
        "inputs": [{"name": "x", "dtype": "float32", "shape": ["batch", 16], "quantization": None}],
        "outputs": [{"name": "y", "dtype": "float32", "shape": [None, 8], "quantization": None}],
        "operators": {"MatMul": 1, "Add": 1, "Relu": 1},
        "file_bytes": len(dense()),
        "weight_bytes": 4 * (16 * 8 + 8),
        "shapes": {"x": [5, 16]},
        "multiply_adds": 5 * 16 * 8,
        "memory_bytes": 4 * 5 * (16 + 8),
        "placement": [
            {"name": name, "op": op, "backends": ["CpuAcc"], "reason": "first choice", "outputs": [output]}
            for name, op, output in [("dense", "MatMul", "dense:0"), ("shift", "Add", "shift:0"), ("relu", "Relu", "y")]
        ],
        "unsupported": [],
        "error": None,
    }


def quantized_tables():
    x = tflite.feed(np.zeros((1, 4), np.int8), ulna.Quantization(0.5, -3), name="x")
    weights = tflite.constant(np.ones((6, 4), np.int8), ulna.Quantization(0.25))
    tables = tflite.Model(tflite.op("FULLY_CONNECTED", x, weights, name="y")).tables()
    tables.buffers.append(schema.BufferT(np.zeros(100, np.uint8)))  # as metadata is kept
    tables.signatureDefs = [
        schema.SignatureDefT([schema.TensorMapT(f"{key}_in", 0)], [schema.TensorMapT(f"{key}_out", 2)], key, 0)
        for key in ("first", "second")
    ]
    return tables


@pytest.mark.parametrize(("flags", "key"), [("", "first"), ("--signature second", "second")])
def test_it_lists_the_signatures_and_shows_one(inspect, flags, key):
    report = inspect(tflite.pack(quantized_tables()), f"--json {flags}").json
    assert (report["format"], report["signatures"], report["signature"]) == ("TFLite", ["first", "second"], key)
    quantization = {"scale": 0.5, "zero_point": -3, "axis": None}
    assert report["inputs"] == [{"name": f"{key}_in", "dtype": "int8", "shape": [1, 4], "quantization": quantization}]
    assert (report["weight_bytes"], report["multiply_adds"]) == (24, 24)


def test_the_text_has_each_part(inspect):
    text = inspect(tflite.pack(quantized_tables())).text
    parts = ["picks another: second", "24 B", "24 multiply-adds", "scale 0.5, zero point -3", "1  FULLY_CONNECTED"]
    assert [part for part in [*parts, "CpuAcc  first choice"] if part not in text] == []


def test_state_is_no_port(inspect):
    report = inspect(till(), "--json").json
    assert [each["name"] for each in report["inputs"] + report["outputs"]] == ["item", "total"]


def test_memory_is_what_the_workload_plans(inspect, monkeypatch):
    net, workloads, link = Net(), [], CpuAcc.link
    q, k, v = (net.input(name, shape) for name, shape in attention.shapes(1, "length", "length").items())
    model = net.build(y=net.MatMul(attention.plain(net, q, k, v), floats(attention.COLUMNS, 3)))
    monkeypatch.setattr(CpuAcc, "link", lambda *given: workloads.append(link(*given)) or workloads[-1])
    feeds = attention.feeds_of(attention.shapes(1, 300, 300))
    loaded = ulna.load(model, backends=["CpuAcc"])
    with_ports = sum(each.nbytes for each in (*feeds.values(), loaded.run(feeds)["y"]))
    arena = workloads[0].layout(dims.Sizes(dict.fromkeys(workloads[0]._program.symbols, 300))).arena_bytes
    flags = "--json --shape 1,2,300,9 --shape v=1,2,300,20"
    assert inspect(model, flags).json["memory_bytes"] == with_ports + arena
    assert inspect(model, f"{flags} --backends CpuRef").json["memory_bytes"] > 4 * 2 * 300 * 300, "it keeps the scores"


def convolution(shape):
    net = Net()
    return net.build(y=net.Conv(net.input("x", shape), floats(6, 2, 3, 3), group=2))


def branch():
    net = Net()
    x = net.input("x", ["batch", 4])
    sides = {
        f"{side}_branch": body(side, {}, lambda net, n=n: [net.ReduceMax(net.MatMul(x, floats(4, n)))])
        for side, n in (("then", 3), ("else", 7))
    }
    return net.build(y=net.If(net.input("flag", [], bool), **sides))


def loop(rounds):
    net, inputs = Net(), {"number": (np.int64, []), "holds": (bool, []), "h": (np.float32, [None, 4])}
    round_ = body("round", inputs, lambda net, _, holds, h: [holds, net.MatMul(h, floats(4, 4))])
    most = net.input("most", [], np.int64) if rounds is None else rounds
    return net.build(y=net.Loop(most, None, net.input("x", ["batch", 4]), body=round_))


def stretching():
    net = Net()
    return net.build(y=net.MatMul(net.Add(net.input("a", ["m", 4]), net.input("b", ["n", 4])), floats(4, 2)))


@pytest.mark.parametrize(
    ("model", "flags", "expected"),
    [
        pytest.param(convolution(["n", 4, 8, 8]), "", 6 * 6 * 6 * 18, id="a batch of one"),
        pytest.param(convolution([1, 4, "h", "w"]), "", None, id="sizes not chosen"),
        pytest.param(convolution([1, 4, "h", "w"]), "--shape 1,4,5,7", 3 * 5 * 6 * 18, id="sizes chosen"),
        pytest.param(convolution(None), "", None, id="no rank"),
        pytest.param(convolution(None), "--shape 2,4,3,3", 2 * 6 * 18, id="rank chosen"),
        pytest.param(branch(), "--shape x=2,4", 2 * 4 * 7, id="the dearer branch"),
        pytest.param(loop(5), "--shape 3,4", 5 * 3 * 16, id="every round"),
        pytest.param(loop(None), "", None, id="rounds from data"),
        pytest.param(counter(), "", 0, id="a loop without products"),
        pytest.param(stretching(), "--shape a=1,4 --shape b=6,4", 6 * 8, id="a stretched size"),
    ],
)
def test_arithmetic(inspect, model, flags, expected):
    assert inspect(model, f"--json {flags}").json["multiply_adds"] == expected


@pytest.mark.parametrize(
    ("model", "words"), [(convolution([1, 4, "h", "w"]), "choose them with --shape"), (loop(None), "inputs' values")]
)
def test_it_says_why_a_cost_is_unknown(inspect, model, words):
    assert words in inspect(model).text


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        (stretching(), "--shape a=2,4 --shape b=6,4", "cannot take these shapes"),
        (convolution(None), "--shape 4", "cannot take these shapes"),
        (dense(), "--shape 1,2,3", "does not fit"),
        (dense(), "--signature serve", "an ONNX model has none"),
        (tflite.pack(quantized_tables()), "--signature third", "it has 'first', 'second'"),
        (b"words", "", "neither a TFLite nor an ONNX model"),
    ],
    ids=range(6),
)
def test_mistakes(inspect, model, flags, words):
    assert words in inspect(model, flags).complaint


def distinct_values(net, x, **name):
    return net.Unique(x, **name)


def test_placement_gives_reasons(inspect):
    net = Net()
    report = inspect(net.build(y=distinct_values(net, net.Neg(net.input("x", [8])))), "--json").json
    assert [("CpuRef" in each["backends"], each["reason"]) for each in report["placement"]] == [
        (False, "first choice"),
        (True, "CpuAcc: it has no kernel for this"),
    ]


def unloadable():
    net = Net()
    best = distinct_values(net, net.input("x", [8]), name="best")
    net.inputs.append(helper.make_tensor_value_info("words", TensorProto.STRING, [1]))
    return net.build(y=net.Second(net.Relu(net.First(best, name="a", domain="acme")), name="b", domain="acme"))


def test_the_importers_refusals_and_the_backends_come_together(inspect):
    report = refused(inspect(unloadable(), "--backends CpuAcc --json")).json
    assert [(each["name"], each["op"]) for each in report["unsupported"]] == [
        ("words", "input"),
        ("a", "acme.First"),
        ("b", "acme.Second"),
        ("best", "Unique"),
    ]
    assert report["unsupported"][-1]["reason"] == "CpuAcc: it has no kernel for this"
    assert [(each["name"], each["dtype"]) for each in report["inputs"]] == [("x", "float32"), ("words", "string")]
    assert report["operators"] == {"Unique": 1, "acme.First": 1, "Relu": 1, "acme.Second": 1}
    assert (report["placement"], report["memory_bytes"]) == (None, None)


def test_refusals_inside_a_branch_are_listed_with_those_outside(inspect):
    net = Net()
    x = distinct_values(net, net.input("x", [8]), name="outer")
    sides = {
        f"{side}_branch": body(side, {}, lambda net: [distinct_values(net, x, name="inner")])
        for side in ("then", "else")
    }
    model = net.build(y=net.If(net.input("flag", [], bool), **sides))
    report = refused(inspect(model, "--backends CpuAcc --json")).json
    assert {each["name"] for each in report["unsupported"]} == {"outer", "then/inner", "else/inner"}


def test_a_tflite_model_that_cannot_load_still_has_its_ports(inspect):
    x = tflite.feed(np.zeros((1, 4), np.float32), name="x")
    outcome = inspect(tflite.Model(tflite.op("ABS", tflite.op("HASHTABLE_SIZE", x, name="odd"), name="y")).content)
    assert "1 layer is not supported" in outcome.err
    rows = [line.split()[:3] for line in refused(outcome).text.splitlines()]
    assert all(row in rows for row in (["input", "x", "float32"], ["1", "ABS"], ["odd", "HASHTABLE_SIZE", "this"]))


def test_an_inconsistent_model_still_has_its_outline(inspect):
    net = Net()
    report = refused(inspect(net.build(y=net.MatMul(net.input("x", [1, 3]), floats(4, 2))), "--json")).json
    assert report["operators"] == {"MatMul": 1}
    assert "MatMul 'matmul0'" in report["error"]


def test_external_data_counts(command):
    onnx.save(
        onnx.load_from_string(dense()), "apart.onnx", save_as_external_data=True, location="data", size_threshold=0
    )
    report = command("inspect apart.onnx --json").json
    assert (report["file_bytes"], report["weight_bytes"]) == (Path("apart.onnx").stat().st_size + 544, 544)


def test_names_cannot_steer_the_terminal(inspect):
    net, name = Net(), "\x1b[2J\n"
    outcome = inspect(net.build(y=net.node(f"Op{name}", net.input(name, [name]), name=name)))
    assert "\x1b" not in outcome.out + outcome.err
    assert outcome.out.count(r"\x1b[2J\n") >= 5


def test_a_refusal_pickles_with_its_records():
    with pytest.raises(ulna.UnsupportedError) as caught:
        ulna.load(unloadable())
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.refusals) == (str(caught.value), caught.value.refusals)
