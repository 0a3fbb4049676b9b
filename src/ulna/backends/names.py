"""The names of Ulna's own backends. Any other name is a plug-in's."""

NAMES = ("GpuAcc", "CpuAcc", "CpuRef")
