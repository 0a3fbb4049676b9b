import html
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import ulna
from tests.support.browser import browser
from tests.support.onnx import Net, floats
from tests.support.runtime import counter
from tests.support.sampling import IS_FULL
from ulna.cli.profile.wording import short_layers
from ulna.tools.peaks import Peaks

HOSTILE = [
    "</script><script>window.owned = 1</script>",
    '"><img src=x onerror="window.owned = 1">',
    "<!-- &amp; ${owned} \x1b[2J\u202e",
]
SHOWN = [*HOSTILE[:2], "<!-- &amp; ${owned} \\x1b[2J\\u202e"]


def layers(*names, width=64):
    net = Net()
    y = net.input(names[0], [32, width])
    for name in names:
        y = net.MatMul(y, floats(width, width), name=name)
    return net.build(y=y)


@pytest.fixture
def known_peaks(monkeypatch):
    """A billion operations and ten billion bytes a second."""
    monkeypatch.setattr(Peaks, "_product_rate", lambda *_: 1e9)
    monkeypatch.setattr(Peaks, "_bandwidth", lambda *_: 1e10)


def test_each_kernel_is_held_against_a_peak_that_was_measured(command):
    net = Net()
    y = net.Relu(net.MatMul(net.input("x", ["rows", 256]), floats(256, 256), name="dense"), name="relu")
    Path("net.onnx").write_bytes(net.build(y=y, z=net.Transpose(net.input("w", [8, 512]), name="turn")))
    report = command("profile net.onnx --shape x=256,256 --runs 3 --threads 1 --json").json
    dense, turn = sorted(report["kernels"], key=lambda each: each["layers"])
    assert (report["runs"], report["threads"], report["inputs"][0]["shape"]) == (3, 1, [256, 256])
    assert (dense["layers"], dense["backend"], dense["bound"]) == (["dense", "relu"], "CpuAcc", "float32")
    assert (turn["layers"], turn["bytes"], turn["bound"]) == (["turn"], 2 * 8 * 512 * 4, "memory")
    peak, smallest, *_ = report["peaks"]
    assert dense["share_of_peak"] == pytest.approx(2 * 256**3 / (dense["ms"] / 1e3) / peak["per_second"])
    assert turn["share_of_peak"] == pytest.approx(turn["bytes"] / (turn["ms"] / 1e3) / smallest["per_second"])
    assert dense["share_of_time"] == pytest.approx(dense["ms"] / (dense["ms"] + turn["ms"]))


@pytest.mark.usefixtures("known_peaks")
def test_a_kernel_is_held_against_its_own_device(command, backend):
    Path("net.onnx").write_bytes(layers("dense"))
    report = command(f"profile net.onnx --backends {backend.backend} --runs 2 --json").json
    assert [(each["backend"], each["bound"]) for each in report["kernels"]] == [(backend.backend, "float32")]
    assert {each["backend"] for each in report["peaks"]} == {backend.backend.replace("Ref", "Acc")}


def test_a_loops_rounds_share_a_row_and_numpy_has_no_peak(command):
    Path("loop.onnx").write_bytes(counter())
    np.save("rounds.npy", np.int64(4))
    report = command("profile loop.onnx rounds.npy --backends CpuRef --runs 3 --json").json
    (add,) = (each for each in report["kernels"] if each["layers"] == ["loop/add0"])
    assert (add["calls"], add["share_of_peak"], add["bound"], report["peaks"]) == (4, None, None, [])


@pytest.mark.filterwarnings("always:the peak of")
def test_a_peak_that_cannot_be_measured_is_a_warning(command, monkeypatch):
    def fail(*_):
        raise ulna.DeviceError("the device is lost")

    monkeypatch.setattr(Peaks, "_product_rate", fail)
    Path("net.onnx").write_bytes(layers("a", "b"))
    outcome = command("profile net.onnx --runs 1 --json")
    assert [each["share_of_peak"] for each in outcome.json["kernels"]] == [None, None]
    assert outcome.err == "ulna: warning: the peak of CpuAcc cannot be measured: the device is lost\n"


def test_a_model_with_nothing_to_compute_has_a_report(command):
    net = Net()
    Path("idle.onnx").write_bytes(net.build(y=net.Identity(net.input("x", [3]))))
    assert "0, which take 0.000 ms" in command("profile idle.onnx --runs 1 --html page.html").text
    assert "<rect" not in Path("page.html").read_text()


@pytest.mark.usefixtures("known_peaks")
def test_names_stay_text(command):
    Path("<b>.onnx").write_bytes(layers(*HOSTILE))
    text = command("profile <b>.onnx --runs 1 --html page.html").text
    assert all(name in text for name in SHOWN)
    assert "CpuAcc peak  float32 1.0 GOP/s; memory 10.0 GB/s" in text
    page = Path("page.html").read_text()
    assert all(html.escape(name) in page for name in [*SHOWN, "<b>.onnx"])
    assert not re.search("<img|<b>|<!--|\x1b|\u202e", page)
    assert (page.count("<script"), page.count("<rect ")) == (1, 3)
    assert "default-src 'none'" in page


@pytest.mark.parametrize(
    ("names", "short"),
    [
        (["a;b"], "a;b"),
        (["a", "b", "c"], "a and 2 more"),
        ([f"net/relu;{'net/conv;' * 9}"], "net/relu;..."),
        ([f"{'x' * 99}/{'y' * 47}"], f".../{'y' * 47}"),
    ],
)
def test_long_names_keep_what_tells_them_apart(names, short):
    assert short_layers(names) == short


@pytest.mark.parametrize(
    ("destination", "cause"),
    [
        ("net.onnx", "would overwrite"),
        ("weights.bin", "would overwrite"),
        ("x.npy", "would overwrite"),
        ("link.html", "would overwrite"),
        ("absent/page.html", "no folder"),
    ],
)
def test_the_page_never_replaces_what_is_read(command, destination, cause):
    model = onnx.load_from_string(layers("dense"))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="weights.bin")
    Path("link.html").symlink_to("net.onnx")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in command(f"profile net.onnx dense=x.npy --html {destination}").complaint
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.skipif(not IS_FULL, reason="it needs a browser, which only make test-full installs")
@pytest.mark.usefixtures("known_peaks")
def test_the_page_works_by_keyboard_in_a_browser(command, tmp_path):
    names = [*HOSTILE, *(f"layer{number}" for number in range(997))]
    Path("net.onnx").write_bytes(layers(*names, width=8))
    kernels = command("profile net.onnx --runs 3 --html page.html --json").json["kernels"]
    with browser(tmp_path / "browser") as tab:

        def column(number):
            rows = "[...document.querySelectorAll('tbody tr:not([hidden])')]"
            return tab.evaluate(f"{rows}.map((row) => row.cells[{number}].textContent)")

        tab.open(Path("page.html"))
        assert column(10) == [*SHOWN, *names[3:]]

        tab.press("Tab", "Tab", "Home", "ArrowRight")  # past the zoom, to the timeline
        assert tab.evaluate("document.getElementById('detail').textContent").endswith(SHOWN[1])

        tab.press("Tab", "Tab", "Tab", "Enter")  # past the filter and the first heading, to the times
        slowest_first = sorted(range(1000), key=lambda place: -kernels[place]["ms"])
        assert column(0) == [str(place + 1) for place in slowest_first]
        tab.press("Enter")
        assert column(1) == [f"{kernels[place]['ms']:.3f}" for place in reversed(slowest_first)]

        tab.evaluate("document.getElementById('filter').focus()")
        tab.call("Input.insertText", text="<IMG")
        assert column(10) == [SHOWN[1]]

        assert tab.evaluate("[typeof owned, document.images.length, document.scripts.length]") == ["undefined", 0, 1]
        assert tab.events("Log.entryAdded", "Runtime.exceptionThrown") == []
        assert [each["request"]["url"] for each in tab.events("Network.requestWillBeSent")] == [
            Path("page.html").absolute().as_uri()
        ]

        smuggle = "document.body.appendChild(document.createElement('script')).text = 'window.owned = 1'; typeof owned"
        assert tab.evaluate(smuggle) == "undefined", "the policy allows no other script"
