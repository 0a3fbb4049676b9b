"""Fetches a language model from Hugging Face: one of its ONNX files, that file's weights, and the side files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath

from ulna import Error, ModelError
from ulna.cli.terminal import tell
from ulna.language.extra import needed_for
from ulna.language.folder import GENAI_CONFIG, SIDE_FILES, SUBFOLDER, TOKENIZER, choose_model, configured_model

_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?:/(?P<inner>.*))?", re.ASCII)


def local_path(given: str) -> Path:
    """Return a path as it is, or download `OWNER/NAME`, which may go on to a folder or a file of the repository."""
    name = _NAME.fullmatch(given)
    # If the path starts in a folder that is here, it is a slip of the hand, and is not sent anywhere.
    if name is None or os.path.lexists(name["owner"]):
        return Path(given)
    with needed_for(f"{given} is no folder here, and to download it from Hugging Face"):
        import huggingface_hub

    repository, inner = name["repository"], PurePosixPath(name["inner"] or "")
    try:
        info = huggingface_hub.model_info(repository)
    except Exception as error:  # its HTTP client's errors share no base with its own
        return _downloaded_before(repository, inner, error)

    def fetch(file: str) -> Path:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, file))
        except Exception as error:
            raise Error(f"cannot download {file} of {repository} from Hugging Face: {_reason(error)}") from None

    files = {each.rfilename for each in info.siblings or ()}
    model = _chosen(files, inner, fetch, given)
    for file in sorted(_companions(files, model)):
        fetch(file)
    return fetch(str(model))


def _chosen(files: Collection[str], inner: PurePosixPath, fetch: Callable[[str], Path], given: str) -> PurePosixPath:
    if inner.suffix == ".onnx":
        if str(inner) not in files:
            raise ModelError(f"there is no {given} on Hugging Face")
        return inner
    if (config := str(inner / GENAI_CONFIG)) in files and (name := configured_model(fetch(config))):
        return inner / name
    within = [str(path.relative_to(inner)) for path in map(PurePosixPath, files) if path.is_relative_to(inner)]
    return inner / choose_model(within, f"{given} on Hugging Face")


def _companions(files: Collection[str], model: PurePosixPath) -> set[str]:
    """Return the nearest of each side file, and the external data, which exporters name after the model."""
    places = [model.parent, *([model.parent.parent] if model.parent.name == SUBFOLDER else [])]
    sides = ([str(place / name) for place in places if str(place / name) in files] for name in SIDE_FILES)
    data = re.compile(rf"{re.escape(str(model.with_suffix('')))}(\.onnx[._]|\.)data([._]\d+)?")
    return {found[0] for found in sides if found} | set(filter(data.fullmatch, files))


def _downloaded_before(repository: str, inner: PurePosixPath, error: Exception) -> Path:
    """Find the path in Hugging Face's cache, by way of the tokenizer that was downloaded with it."""
    import huggingface_hub

    for name in (place / TOKENIZER for place in (inner, *inner.parents, inner / SUBFOLDER)):
        if isinstance(path := huggingface_hub.try_to_load_from_cache(repository, str(name)), str):
            tell("note", f"using the files of {repository} that were downloaded before: {_reason(error)}")
            return Path(path).parents[len(name.parts) - 1] / inner
    raise Error(f"{repository} is no folder here, and cannot be had from Hugging Face: {_reason(error)}")


def _reason(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
