"""Whole published models, against their peers and their known answers."""

import dataclasses
import functools
import shutil

import numpy as np
import pytest

import ulna
from benchmarks.agreement import FLOAT_LIMIT, KEYPOINT_MODELS, reference_for, relative_error
from benchmarks.models import published_keypoints, stored_feeds
from tests.models.folder import input_path, model_path, models_folder
from tests.models.table import MODELS
from tests.support.model_cache import cache_models
from tests.support.targets import TARGETS
from ulna import cache

STORED = "stored"


@functools.cache
def feeds_of(name):
    stored = stored_feeds(model_path(name))
    more = MODELS[name].more_feeds(*stored.values())
    return {STORED: stored} | {case: dict(zip(stored, arrays, strict=True)) for case, arrays in more.items()}


@functools.cache
def reference_of(name, case):
    is_published = name in KEYPOINT_MODELS and case == STORED and input_path("squat_keypoints.csv")
    keypoints = published_keypoints(models_folder()) if is_published else None
    return reference_for(model_path(name), feeds_of(name)[case], keypoints)


def references_of(name):
    references = {case: reference_of(name, case) for case in feeds_of(name)}
    if not MODELS[name].is_chaotic:
        return references
    limits = np.max([each.limits for each in references.values()], axis=0).tolist()
    return {case: dataclasses.replace(each, limits=limits) for case, each in references.items()}


@functools.cache
def cpu_ref_outputs(name):
    return outputs_of(ulna.load(model_path(name), backends=["CpuRef"]), name)


def outputs_of(model, name):
    return {case: list(model.run(feeds).values()) for case, feeds in feeds_of(name).items()}


def forbid_compiling(monkeypatch):
    def refuse(*arguments, **keywords):
        pytest.fail("something was imported or compiled after the first load")

    monkeypatch.setattr("ulna.importers.model_file.ModelFile.read", refuse)
    monkeypatch.setattr("ulna.backends.cpu_acc.CpuAcc.compile", refuse)
    monkeypatch.setattr("ulna.backends.cpu_ref.CpuRef.compile", refuse)
    monkeypatch.setattr("ulna.backends.gpu_acc.opencl.programs.build", refuse)
    monkeypatch.setattr("llvmlite.binding.parse_assembly", refuse)


@pytest.fixture
def cached_models(monkeypatch):
    """Turns the model cache on, and gives a function that lists it. Kernels stay cached for other tests; models go."""
    folder = cache.folder() / "models"
    shutil.rmtree(folder, ignore_errors=True)  # another test's subprocess may have left some
    cache_models(monkeypatch)
    yield lambda: list(folder.glob("*"))
    shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.parametrize("name", MODELS)
def test_one_load_gives_the_right_answer_for_every_input(name, target, cached_models, monkeypatch):
    """So does a second load, which the model cache must serve."""
    row, model = MODELS[name], target.load_first(model_path(name), threads=2)
    forbid_compiling(monkeypatch)
    outputs = outputs_of(model, name)

    assert target.backend in {backend for layer in model.placement for backend in layer.backends}
    if target.backend != "CpuRef":
        assert not [layer.op for layer in model.placement if "CpuRef" in layer.backends]
    wrong = {case: reference.disagreements(outputs[case]) for case, reference in references_of(name).items()}
    assert not any(wrong.values()), wrong
    if row.check_answer:
        row.check_answer(*outputs[STORED])

    assert len(cached_models()) == 1
    description = model.inputs, model.outputs, model.placement
    model.close()  # or an address that was stored by mistake would still be valid
    warm = target.load_first(model_path(name), threads=2)
    assert (warm.inputs, warm.outputs, warm.placement) == description
    np.testing.assert_equal(outputs_of(warm, name), outputs)


@pytest.mark.parametrize(
    ("target", "threads"),
    [(each, n) for each in TARGETS for n in {"CpuRef": [], "CpuAcc": [1, 2, 3], "GpuAcc": [1]}[each.backend]],
    indirect=["target"],
    ids=str,
)
@pytest.mark.parametrize("name", [name for name, row in MODELS.items() if row.is_all_integer])
def test_an_integer_model_gives_the_same_integers_everywhere(name, target, threads):
    np.testing.assert_equal(outputs_of(target.load(model_path(name), threads=threads), name), cpu_ref_outputs(name))


def test_padding_does_not_change_a_sentence(target):
    model, feeds = target.load(model_path("minilm"), threads=2), feeds_of("minilm")["padded batch"]
    (together,) = model.run(feeds).values()
    for row, length in enumerate(feeds["attention_mask"].sum(axis=1)):
        (alone,) = model.run({name: array[row : row + 1, :length] for name, array in feeds.items()}).values()
        assert relative_error(together[row, :length], alone[0]) <= FLOAT_LIMIT
