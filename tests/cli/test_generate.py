import io
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

from tests.support.decoders import decoder
from tests.support.language import END, START, chat_tokens, reciter, tokens_of, write_folder
from ulna.language.prefixes import Transcript
from ulna.runtime.decoder import Decoder

YES = reciter("Yes!", END)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """Stands for Hugging Face, which has the files under `remote` as owner/name. No test here uses the network."""
    hub = SimpleNamespace(remote=tmp_path / "remote", local=tmp_path / "snapshot", asked=[], is_reachable=True)

    def model_info(repository):
        hub.asked.append(repository)
        if not hub.is_reachable or repository != "owner/name":
            raise OSError("no\nanswer")
        names = (path.relative_to(hub.remote).as_posix() for path in hub.remote.rglob("*") if path.is_file())
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in names])

    def download(repository, name):
        (hub.local / name).parent.mkdir(parents=True, exist_ok=True)
        (hub.local / name).write_bytes((hub.remote / name).read_bytes())
        return str(hub.local / name)

    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(
        huggingface_hub,
        "try_to_load_from_cache",
        lambda repository, name: str(hub.local / name) if (hub.local / name).exists() else None,
    )
    return hub


@pytest.fixture
def generate(command):
    def run(*arguments, model=YES, files=None):
        return command("generate", str(write_folder(Path("lm"), model, files)), *arguments)

    return run


@pytest.fixture
def prompts(monkeypatch):
    seen, start = [], Transcript.start
    monkeypatch.setattr(Transcript, "start", lambda self, prompt: seen.append(prompt) or start(self, prompt))
    return seen


@pytest.fixture
def typing(monkeypatch):
    def type_(text, *, is_terminal=False):
        monkeypatch.setattr(sys, "stdin", io.StringIO(text))
        monkeypatch.setattr(sys.stdin, "isatty", lambda: is_terminal)

    return type_


@pytest.fixture
def interrupt(monkeypatch):
    """Presses Ctrl-C in the third step."""
    calls, step = [], Decoder.step

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(Decoder, "step", interrupted)


def test_the_reply_is_on_standard_output_and_its_speed_on_standard_error(generate):
    outcome = generate("Well?")
    assert outcome.text == "Yes!\n"
    rate = r"at \d+\.\d tokens/s"
    assert re.fullmatch(f"ulna: speed: prompt of 24 tokens {rate}; reply of 5 tokens {rate}\n", outcome.err)


@pytest.mark.parametrize(
    ("flags", "text", "prompt"),
    [
        (["--max-tokens", "1"], "Y", chat_tokens(("user", "Hi"))),
        (["--stop", "x", "--stop", "s!"], "Ye", chat_tokens(("user", "Hi"))),
        (["--raw", "--backends", "CpuRef"], "Yes!", tokens_of(START, "Hi")),
        (["--system", "Agree"], "Yes!", chat_tokens(("system", "Agree"), ("user", "Hi"))),
    ],
)
def test_flags(generate, prompts, flags, text, prompt):
    assert generate(*flags, "Hi").text == f"{text}\n"
    assert prompts == [prompt]


def test_sampling_follows_its_flags(generate):
    def said(flags):
        return generate("Hi", "--max-tokens", "30", *flags.split(), model=decoder("grouped")).text

    assert said("--temperature 3 --seed 0") == said("--temperature 3 --seed 0") != said("--temperature 3 --seed 1")
    assert said("--temperature 3 --top-p 1e-6") == said("--temperature 0")


def test_a_models_words_reach_a_terminal_only_as_text(generate):
    assert generate("Hi", model=reciter("\x1b[2J\r\x9b\t\n\u200d", END)).text == "\\x1b[2J\\r\\x9b\t\n\u200d\n"


def test_a_reply_that_fills_the_model_gets_a_warning(generate):
    outcome = generate("Hi", "--raw", files={"config.json": {"n_positions": 4}})
    assert outcome.text == "Ye\n"
    assert "warning: the reply was cut short at the model's length" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "files", "status", "words"),
    [
        (["x" * 700], None, 1, "would exceed the model's length"),
        (["Hi"], {"tokenizer.json": None}, 1, "has no tokenizer"),
        (["Hi", "--system", "Agree"], {"tokenizer_config.json": None}, 1, "--system needs a chat template"),
        (["Hi"], {"chat_template.jinja": "{{ raise_exception('\x1b[2J') }}"}, 1, r"conversation: \x1b[2J"),
        (["Hi", "--temperature", "-1"], None, 2, "'-1' is not a number that is 0 or more"),
        (["Hi", "--top-p", "0"], None, 2, "above 0"),
        (["Hi", "--seed", "x"], None, 2, "whole number"),
        (["Hi", "--stop", ""], None, 2, "cannot be empty"),
        (["Hi", "--raw", "--system", "Agree"], None, 2, "not allowed with"),
    ],
)
def test_a_mistake_is_one_line(generate, arguments, files, status, words):
    outcome = generate(*arguments, files=files)
    assert outcome.status == status
    assert words in outcome.complaint


# Chat


def test_a_chat_remembers_its_turns(generate, typing, prompts):
    typing("One\r\n\n  \nTwo")
    outcome = generate()
    assert outcome.text == "Yes!\nYes!\n"
    assert prompts[1:] == [chat_tokens(("user", "One"), ("assistant", "Yes!"), ("user", "Two"))]
    assert f"({len(prompts[0]) + 4} cached)" in outcome.err


def test_without_a_template_each_line_stands_alone(generate, typing, prompts):
    typing("One\nTwo\n")
    assert "each line is continued on its own" in generate(files={"tokenizer_config.json": None}).err
    assert prompts == [tokens_of(START, "One"), tokens_of(START, "Two")]


def test_at_a_terminal_ctrl_c_stops_only_the_reply(generate, typing, prompts, interrupt):
    typing("One\nTwo\n", is_terminal=True)
    assert generate().text == "Ye\nYes!\n"
    assert prompts[1] == chat_tokens(("user", "One"), ("assistant", "Ye"), ("user", "Two"))


@pytest.mark.parametrize("arguments", [[], ["Hi"]])
def test_elsewhere_ctrl_c_ends_the_command(generate, typing, interrupt, arguments):
    typing("One\nTwo\n")
    outcome = generate(*arguments)
    assert (outcome.status, outcome.out) == (130, "Ye\n")


@pytest.mark.parametrize(
    ("is_terminal", "status", "later"), [(True, 0, [chat_tokens(("user", "Two"))]), (False, 1, [])]
)
def test_a_refused_message_ends_a_chat_unless_it_was_typed(generate, typing, prompts, is_terminal, status, later):
    typing("x" * 700 + "\nTwo\n", is_terminal=is_terminal)
    outcome = generate()
    assert (outcome.status, prompts) == (status, later)
    assert "would exceed the model's length" in outcome.err


# Hugging Face

SIDE_FILES = {"config.json", "tokenizer.json", "tokenizer_config.json"}


def downloads(hub):
    return {path.relative_to(hub.local).as_posix() for path in hub.local.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("inner", "wanted"),
    [
        ("", {"onnx/model_q4.onnx", "onnx/model_q4.onnx_data", "onnx/model_q4.onnx_data_1"}),
        ("/onnx/model.onnx", {"onnx/model.onnx", "onnx/model.onnx.data"}),
    ],
)
def test_only_what_is_needed_is_downloaded(command, hub, inner, wanted):
    names = ["onnx/model.onnx", "onnx/model_q4f16.onnx", "onnx/model_q4f16.onnx_data", "model.safetensors", "README.md"]
    names += ["onnx/model_q4.onnx_data", "onnx/model_q4.onnx_data_1", "onnx/model.onnx.data"]
    write_folder(hub.remote, YES, dict.fromkeys(names, YES.SerializeToString()), name="onnx/model_q4.onnx")
    assert command(f"generate owner/name{inner} Hi").text == "Yes!\n"
    assert downloads(hub) == wanted | SIDE_FILES


def test_a_name_may_go_on_to_one_of_genais_folders(command, hub):
    files = {"genai_config.json": {"model": {"decoder": {"filename": "phi.onnx"}}}, "model.onnx": "another"}
    for folder in ("cpu/int4", "cuda/int4"):
        write_folder(hub.remote / folder, YES, files, name="phi.onnx")
    assert "give the path of one of its files: cpu/int4/" in command("generate owner/name Hi").complaint
    assert command("generate owner/name/cpu/int4 Hi").text == "Yes!\n"
    assert downloads(hub) == {f"cpu/int4/{name}" for name in ("phi.onnx", "genai_config.json", *SIDE_FILES)}


@pytest.mark.parametrize(("name", "inner"), [("onnx/model.onnx", ""), ("model.onnx", "/cpu")])
def test_an_earlier_download_serves_offline(command, hub, name, inner):
    write_folder(hub.remote / inner.strip("/"), YES, name=name)
    assert command(f"generate owner/name{inner} Hi").text == "Yes!\n"
    hub.is_reachable = False
    outcome = command(f"generate owner/name{inner} Hi")
    assert outcome.text == "Yes!\n"
    assert "downloaded before: no answer" in outcome.err


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("owner/other", "owner/other is no folder here, and cannot be had from Hugging Face: no answer"),
        ("owner/name", "owner/name on Hugging Face has no .onnx file"),
        ("owner/name/model.onnx", "there is no owner/name/model.onnx on Hugging Face"),
    ],
)
def test_a_name_with_no_model_downloads_nothing(command, hub, name, words):
    write_folder(hub.remote, YES, {"model.onnx": None})
    assert words in command(f"generate {name} Hi").complaint
    assert not downloads(hub)


@pytest.mark.parametrize("path", ["models/slip", "./owner/name", "slip", "/no/such"])
def test_a_mistyped_path_is_sent_nowhere(command, hub, path):
    Path("models").mkdir()
    assert f"there is no folder {Path(path)}" in command(f"generate {path} Hi").complaint
    assert not hub.asked
