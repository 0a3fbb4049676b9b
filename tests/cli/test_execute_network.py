"""`ulna execute-network` prints and writes what Arm NN's ExecuteNetwork does."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from tests.support.onnx import Net, assert_close, floats, run_onnxruntime
from tests.support.targets import require_opencl
from tests.support.tflite import Model, feed, op, pack
from ulna import Quantization

NEGATE = "execute-network -c CpuRef -m negate.onnx"
RECORD = Quantization(0.5, 3)


@pytest.fixture(autouse=True)
def files(command, monkeypatch):
    monkeypatch.delenv("ULNA_BACKENDS", raising=False)
    Path("x.txt").write_text("1 2 3\n")
    Path("tens.txt").write_text("10 10 10\n")
    Path("quantized.tflite").write_bytes(
        Model(op("RESHAPE", feed(np.int8([[0] * 6]), RECORD, name="in"), [6], name="out")).content
    )
    Path("pair.tflite").write_bytes(pack(pair()))


def pair():
    """Tensors 0, 1 and 2 are the input, its negative and its absolute value."""
    x = feed(np.zeros((1, 3), np.float32), name="x:0", dynamic_axes=[1])
    return Model(op("NEG", x, name="neg:0"), op("ABS", x, name="abs:0")).tables()


@pytest.fixture(params=["CpuRef", "CpuAcc", "GpuAcc"])
def backend(request):
    if request.param == "GpuAcc":
        require_opencl()
    return request.param


@pytest.fixture
def loads(monkeypatch):
    """The options of each load, which then goes ahead on CpuRef."""
    seen, load = [], ulna.load
    monkeypatch.setattr(ulna, "load", lambda path, **options: seen.append(options) or load(path, backends=["CpuRef"]))
    return seen


def values(outcome):
    return [line for line in outcome.text.splitlines() if re.fullmatch(r"\S+: (\S+ )*", line)]


def errors(outcome):
    return re.findall(r"^Byte level root mean square error: (.*)$", outcome.text, re.MULTILINE)


def test_the_console_has_the_network_the_values_and_the_times(command):
    Path("in.txt").write_text("-128 0 1 2 3 127")
    outcome = command("execute-network --model-path=quantized.tflite --compute CpuRef -d in.txt -r 1e6")
    assert re.sub(r"\d+\.\d\d ms", "T", outcome.text).splitlines() == [
        "Info: Optimization time: T",
        "===== Network Info =====",
        "Inputs in order:",
        "in, [1,6], QAsymmS8 Quantization Offset: 3 Quantization scale: 0.5",
        "Outputs in order:",
        "out, [6], QAsymmS8 Quantization Offset: 3 Quantization scale: 0.5",
        "",
        "out: -128 0 1 2 3 127 ",
        "Info: Inference time: T",
        "Info: Threshold time: T",
        "Info: Threshold time - Inference time: T",
    ]
    assert outcome.err == ""


def test_a_quantized_model_agrees_with_litert(command, backend):
    rng = np.random.default_rng(0)
    a, b = (feed(rng.integers(0, 256, (2, 8), np.uint8), Quantization(0.25, 128), name=name) for name in "ab")
    model = Model(op("SUB", a, b, quantization=Quantization(0.25, 100), name="y"))
    Path("sub.tflite").write_bytes(model.content)
    np.savetxt("a.txt", a.array)
    np.save("b.npy", b.array)
    outcome = command(f"execute-network -m sub.tflite -c {backend} -i b,a -d b.npy,a.txt -w y.npy -B CpuRef")
    assert errors(outcome) == ["0"]
    assert_close(np.load("y.npy"), model.on_litert()[0])


@pytest.mark.parametrize("flags", ["", "-P 3", "-R -I 5", "-R -P 2 -I 5 -e"])
def test_a_float_model_agrees_with_onnx_runtime(command, backend, flags):
    net, x = Net(), floats(2, 5)
    model = net.build(y=net.Tanh(net.MatMul(net.input("x", ["batch", 5]), floats(5, 4))))
    Path("dense.onnx").write_bytes(model)
    np.savetxt("x.csv", x, delimiter=",")
    assert not values(command(f"execute-network -m dense.onnx -c {backend} -s 2,5 -d x.csv -Nw y.npy {flags}"))
    assert_close(np.load("y.npy"), run_onnxruntime(model, {"x": x})["y"])


@pytest.mark.parametrize(
    ("flags", "printed", "written"),
    [
        ("-q", "out: 4 2 5 1 127 -128 ", "out, QAsymmS8 : 4 2 5 1 127 -128 "),
        (
            "-ql",
            "out: 0.500000 -0.500000 1.000000 -1.000000 62.000000 -65.500000 ",
            "out, Float32 : 0.5 -0.5 1 -1 62 -65.5 ",
        ),
        ("--quantize-input=true --dequantize-output=false -T delegate", "out: 4 2 5 1 127 -128 ", "4 2 5 1 127 -128 "),
    ],
)
def test_quantizing_takes_ties_away_from_zero_and_saturates(command, flags, printed, written):
    Path("in.txt").write_text("0.25 -0.25 0.75 -0.75 1e30 -inf")
    assert values(command(f"execute-network -m quantized.tflite -c CpuRef -d in.txt -w out.txt {flags}")) == [printed]
    assert Path("out.txt").read_text() == written


@pytest.mark.parametrize(
    ("flags", "first", "second"),
    [
        ("", "abs:0, Float32 : 1 2 3 ", "neg:0, Float32 : -1 -2 -3 "),
        ("-o neg:0,abs:0", "neg:0, Float32 : -1 -2 -3 ", "abs:0, Float32 : 1 2 3 "),
        ("-T opaquedelegate", "-1.000000 -2.000000 -3.000000 ", "1.000000 2.000000 3.000000 "),
    ],
)
def test_the_order_of_outputs(command, flags, first, second):
    assert command(f"execute-network -m pair.tflite -c CpuRef -d x.txt -w 1.txt,2.txt {flags}").text
    assert (Path("1.txt").read_text(), Path("2.txt").read_text()) == (first, second)


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("", ["abs:0", "neg:0"]),
        ("-x 1 -i x:0", ["abs:0"]),
        ("-x 1 -i d -o e", ["e"]),
        ("-o neg:0", ["neg:0"]),
    ],
)
def test_a_subgraph_is_chosen_by_number_and_named_by_its_tensors(command, flags, names):
    tables, other = pair(), pair().subgraphs[0]
    other.outputs = [2]
    tables.subgraphs.append(other)
    port = schema.TensorMapT
    tables.signatureDefs = [
        schema.SignatureDefT([port("d", 0)], [port("e", 2)], "one", 1),
        schema.SignatureDefT([port("a", 0)], [port("b", 1), port("c", 2)], "both", 0),
    ]
    Path("two.tflite").write_bytes(pack(tables))
    lines = values(command(f"execute-network -m two.tflite -c CpuRef -d x.txt {flags}"))
    assert [line.split(": ")[0] for line in lines] == names


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("-m negate.onnx", "x, [1,3]"),
        ("-m negate.onnx -s 4,3", "x, [4,3]"),
        ("-m pair.tflite", "x:0, [1,3]"),
        ("-m pair.tflite -s 1,5", "x:0, [1,5]"),
        ("-m subtract.onnx -i b,a -s 1,2:4,2", "a, [4,2]"),
        ("-m subtract.onnx -d x.npy,tens.npy", "b, [1,3]"),
    ],
)
def test_the_shape_of_a_dynamic_input(command, line, shape):
    assert f"\n{shape}, Float32\n" in command(f"execute-network -c CpuRef {line}").text


def test_a_shape_of_1_stands_for_a_scalar(command):
    net = Net()
    Path("scale.onnx").write_bytes(net.build(y=net.Mul(net.input("x", ["n"]), net.input("by", []))))
    Path("two.txt").write_text("2")
    assert values(command("execute-network -c CpuRef -m scale.onnx -s 1:1 -d two.txt,two.txt")) == ["y: 4.000000 "]


def test_without_files_the_inputs_are_zeros(command):
    outcome = command("execute-network -m quantized.tflite -c CpuRef", "-d", "")
    assert values(outcome) == ["out: 0 0 0 0 0 0 "]
    assert "all zeros" in outcome.err


@pytest.mark.parametrize("flags", ["", "-n", "-P 2", "-P 50"])
def test_sets_of_files_take_turns(command, flags):
    outcome = command(f"{NEGATE} -d x.txt,tens.txt -w 1.npy,2.npy,3.npy -I 5 -B CpuAcc {flags}")
    assert [line.split()[1] for line in values(outcome)] == ["-1.000000", "-10.000000"] * 2 + ["-1.000000"]
    assert [np.load(f"{number}.npy")[0, 0] for number in (1, 2, 3)] == [-10, -1, -1]
    assert errors(outcome) == ["0", "0"]
    assert ("Overall Inference time" in outcome.text) == bool(flags)


def test_sets_beyond_the_iterations_get_a_warning(command):
    outcome = command(f"{NEGATE} -d x.txt -w 1.txt,2.txt")
    assert "-w has 2 sets of files, but -I 1" in outcome.err
    assert [path.name for path in Path().glob("[12].txt")] == ["1.txt"]


def test_a_slow_run_fails_but_its_outputs_are_written(command):
    outcome = command(f"{NEGATE} -d x.txt -w y.txt -r 1e-9")
    assert outcome.status == 1
    assert "over the threshold time" in outcome.err
    assert Path("y.txt").read_text() == "y, Float32 : -1 -2 -3 "


@pytest.mark.parametrize("name", ["y.txt", "y.npy"])
@pytest.mark.parametrize("executor", ["parser", "delegate"])
def test_an_output_has_no_error_against_its_own_file(command, name, executor):
    np.save("x.npy", floats(1, 3))
    assert command(f"{NEGATE} -T {executor} -d x.npy -w {name}").text
    assert errors(command(f"{NEGATE} -T {executor} -d x.npy -C {name}")) == ["0"]


def test_the_error_is_over_unsigned_bytes(command):
    Path("old.txt").write_text("out, QSymmS8 : -1 0 0 0 0 3 ")
    (error,) = errors(command("execute-network -m quantized.tflite -c CpuRef -C old.txt"))
    assert error == f"{((255**2 + 3**2) / 6) ** 0.5:g}"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-c GpuAcc,CpuAcc -c CpuRef", {"backends": ["GpuAcc", "CpuAcc", "CpuRef"], "threads": None, "tune": False}),
        ("-c CpuAcc --number-of-threads 3", {"threads": 3}),
        ("-c GpuAcc --fp16-turbo-mode", {"precision": "float16"}),
        ("-c CpuAcc,GpuAcc --fp16-turbo-mode", {"precision": "float32"}),
        ("-c GpuAcc --tuning-level 2 --tuning-path tuned.bin", {"tune": True}),
        ("-c GpuAcc --tuning-path tuned.bin", {"tune": False}),
        ("-c CpuAcc --tuning-level 2 --tuning-path tuned.bin", {"tune": False}),
    ],
)
def test_flags_become_options(command, loads, flags, expected):
    assert command(f"execute-network -m negate.onnx {flags}").text
    assert {key: loads[0][key] for key in expected} == expected


def test_the_environment_overrules_only_the_first_backends(command, loads, monkeypatch):
    monkeypatch.setenv("ULNA_BACKENDS", "GpuAcc,CpuAcc")
    assert "ULNA_BACKENDS overrules -c" in command("execute-network -m negate.onnx -c EthosNAcc -B CpuRef").text
    assert [options["backends"] for options in loads] == [["GpuAcc", "CpuAcc"], ["CpuRef"]]


def test_inert_flags_change_nothing(command):
    before = set(Path().iterdir())
    flags = (
        "--infer-output-shape --allow-expanded-dims --parse-unsupported --import-inputs-if-aligned --enable-fast-math "
        "--save-cached-network --cached-network-filepath c --tuning-path t --MLGOTuningFilePath g -f onnx-binary "
        "-y float -z float --bf16-turbo-mode -u 150 --file-format binary --compare-with-tflite=false"
    )
    outcome = command(f"{NEGATE} -d x.txt {flags}")
    assert values(outcome) == ["y: -1.000000 -2.000000 -3.000000 "]
    assert "--save-cached-network writes no file" in outcome.err
    assert set(Path().iterdir()) == before


def test_help_says_which_flags_are_inert_or_refused(command):
    inert, refused = command("execute-network --help").text.split("cannot change a result:")[1].split("refused:")
    assert "--enable-fast-math" in inert
    assert "--compare-with-tflite" in refused


@pytest.fixture
def layered(command):
    net = Net()
    halves = net.Split(
        net.Neg(net.input("x", [1, 4]), name="../block/neg"), axis=1, num_outputs=2, outputs=2, name="cut"
    )
    Path("layered.onnx").write_bytes(net.build(y=net.Less(*halves, name="less")))
    Path("four.txt").write_text("0.1 2 3 -4")
    return "execute-network -m layered.onnx -d four.txt"


def test_each_layer_is_printed_as_json(command, layered, backend):
    lines = [line for line in command(f"{layered} -c {backend} -p").text.splitlines() if line.startswith('{ "')]
    assert list(json.loads(lines[0])) == ["layerGuid", "layerName", "outputSlot", "shape", "min", "max", "data"]
    assert [list(json.loads(line).values()) for line in lines] == [
        [0, "../block/neg", 0, [1, 4], -3, 4, [[-0.1, -2, -3, 4]]],
        [1, "cut", 0, [1, 2], -2, -0.1, [[-0.1, -2]]],
        [1, "cut", 1, [1, 2], -3, 4, [[-3, 4]]],
        [2, "less", 0, [1, 2], 0, 1, [[0, 1]]],
    ]


def test_each_tensor_gets_a_file_inside_the_folder(command, layered, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert "layerGuid" not in command(f"{layered} -c CpuRef -F -I 3 -P 2").text
    found = {path.name: json.loads(path.read_text()) for path in Path("ArmNNIntermediateLayerOutputs").iterdir()}
    assert found.keys() == {"_block_neg.numpy", "cut.numpy", "cut-2.numpy", "less.numpy"}
    assert found["cut-2.numpy"]["data"] == [[-3, 4]]


def test_an_inner_tensor_can_be_an_output(command, layered):
    assert values(command(f"{layered} -c CpuRef -o y,cut:1")) == ["y: 0 1 ", "cut:1: -3.000000 4.000000 "]


def test_the_graph_is_drawn_beside_the_model(command):
    assert command(f"{NEGATE} -v").text
    assert Path("negate.dot").read_text() == ulna.load("negate.onnx", backends=["CpuRef"]).to_dot()


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        ("", ["inference_measurements_#1"]),
        ("--output-network-details", ["layer_details_#0", "inference_measurements_#1"]),
        ("--output-network-details-only", ["layer_details_#0"]),
    ],
)
def test_the_profile_is_arm_nns_json(command, flags, keys):
    text = command(f"{NEGATE} -e -I 2 {flags}").text
    profile = json.loads(text[text.index("{") :])["ArmNN"]
    assert list(profile) == keys
    if flags:
        assert profile["layer_details_#0"] == [
            {"Name": "neg0", "Type": "Neg", "Backends": ["CpuRef"], "Outputs": ["y"]}
        ]
