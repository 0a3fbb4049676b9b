import numpy as np
import pytest

from benchmarks import many_cores
from benchmarks.agreement import reference_from
from benchmarks.many_cores import Entry
from benchmarks.timing import WrongAnswerError
from tests.support.onnx import Net, floats


def test_each_number_of_threads_is_timed(tmp_path, capsys):
    net = Net()
    (tmp_path / "dense.onnx").write_bytes(net.build(y=net.MatMul(net.input("x", [4, 8]), floats(8, 16))))
    np.savez(tmp_path / "dense.npz", x=floats(4, 8))
    assert many_cores.main([str(tmp_path), "--threads", "1", "2", "--seconds", "0", "--without-openvino"]) == 0
    header, _, row, *_ = capsys.readouterr().out.splitlines()
    assert ("Speed on 2" in header, row.count("x |")) == (True, 2)


def test_speed_is_against_the_faster_peer_of_the_same_kind():
    times = {"Ulna": 2, "ONNX Runtime": 8, "OpenVINO": 6}
    entries = {Entry("float32", engine, 4): ms for engine, ms in times.items()}
    entries |= {Entry("bfloat16", "Ulna", 4): 1, Entry("bfloat16", "OpenVINO", 4): 0.5}
    rows = [line.split() for line in many_cores.markdown({"net": entries}, [4]).splitlines() if "`net`" in line]
    assert [row[5] for row in rows] == ["3.00x", "0.50x"]


def test_bfloat16_may_be_half_as_far_off_again_as_openvino():
    right = floats(50)
    reference = reference_from([right], [right], quantized=False)

    def check(error):
        answers = {
            Entry("bfloat16", "Ulna", 1): [right * (1 + error)],
            Entry("bfloat16", "OpenVINO", 1): [right * 1.01],
        }
        many_cores.check_answers("net", reference, answers)

    check(0.014)
    with pytest.raises(WrongAnswerError, match="in bfloat16 is wrong"):
        check(0.016)
