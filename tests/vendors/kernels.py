"""Writes a model's untuned kernels for a device that is not here."""

import dataclasses

from tests.support.gpu_templates import gpu_with
from ulna.backend import traits_of
from ulna.backends.cpu_ref import CpuRef
from ulna.backends.gpu_acc.templates.choices import choices_for
from ulna.backends.gpu_acc.templates.schedules import BuildContext, likeliest, written
from ulna.compiler.assignment import Assignment
from ulna.compiler.pipeline import optimize


def default_kernels(graph, limits, precision="float32"):
    """Return the text of each distinct kernel, with its name in a profile."""
    gpu = gpu_with(precision, **dataclasses.asdict(limits))
    backends = [gpu, CpuRef()]
    partitions = Assignment(optimize(graph, traits_of(backends)), backends).partitions()
    programs = (gpu.program(part) for backend, part in partitions if backend is gpu)
    choices = (choice for program in programs for choice in choices_for(program, limits))
    return {each.code.text(): str(each.step.kernel) for each in written(BuildContext(limits), choices, likeliest)}
