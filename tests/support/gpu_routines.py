"""The limits of GPUs that the tests do not have, and the kernels that a model would get there."""

from ulna.backends.cpu_ref import CpuRef
from ulna.backends.gpu_acc import GpuAcc
from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.backends.gpu_acc.templates import choices
from ulna.backends.gpu_acc.templates.schedules import BuildContext, likeliest, written
from ulna.compiler.assignment import Assignment
from ulna.compiler.fusion import fuse
from ulna.compiler.fusion.mixed_precision import in_mixed_precision
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile

H100 = DeviceLimits(132, 1024, (1024, 1024, 64), 48 * 1024, 2**34, frozenset(), True, True, False, 90)
MALI = DeviceLimits(4, 384, (256, 256, 256), 32 * 1024, 2**30, frozenset(["cl_khr_fp16"]), False, False, True, 0)


def routines_for(content, limits, precision="float32"):
    ((_, part),) = Assignment(optimize(ModelFile(content).read(), GpuAcc.traits), [CpuRef()]).partitions()
    program = fuse(part.inputs, part.nodes, part.outputs)
    offered = choices.choices_for(in_mixed_precision(program) if precision == "float16" else program, limits)
    return list(written(BuildContext(limits), offered, likeliest))
