"""Loads models while the only free pages lie far apart."""

import mmap

import numpy as np

import ulna


def sigmoid(size):
    """A network whose kernel has constants, and differs for each size."""
    net = ulna.Network()
    net.output("y", net.activation(net.input("x", [size]), "sigmoid"))
    return net


def _runs(model):
    return (model.run(np.zeros(model.inputs[0].shape, np.float32))["y"] == 0.5).all()


def _address(pages):
    return np.frombuffer(pages, np.uint8).ctypes.data


def main():
    """Print how many of five models run."""
    models = [ulna.load(sigmoid(64), backends=["CpuAcc"], threads=1)]
    gap, pages = mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE, mmap.PROT_READ), [mmap.mmap(-1, mmap.PAGESIZE)]
    while _address(pages[-1]) > _address(gap):  # Linux maps downwards, so this fills every hole above the gap
        pages.append(mmap.mmap(-1, mmap.PAGESIZE))
    for holes in range(1, 5):
        for _ in range(holes):
            pages.pop(0).close()
        models.append(ulna.load(sigmoid(64 + 16 * holes), backends=["CpuAcc"], threads=1))
    print(sum(map(_runs, models)))
