"""PyTorch's side of `benchmarks.cudnn`: the exported files, the float64 answer, and the CUDA graph to beat."""

import copy
import itertools
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from benchmarks.engines import Feeds, Outputs
from benchmarks.random_models import classifier, export

_INPUT = "image"
_WARM_UP_RUNS = 3


def stored_network(folder: Path, name: str) -> nn.Module:
    """Make a network, or read the one that was stored.

    The weights are kept, so that files exported by an earlier run, or another PyTorch, are of this same network.
    """
    weights = folder / f"{name}.pt"
    if weights.exists():
        with torch.device("meta"):
            network = torchvision.models.get_model(name)
        network.load_state_dict(torch.load(weights), assign=True)
    else:
        for stale in folder.glob(f"{name}_batch*.npz"):
            stale.unlink()
        torch.manual_seed(0)
        network = classifier(name)
        torch.save(network.state_dict(), weights)
    return network.eval()


def exported(network: nn.Module, folder: Path, name: str, batch: int) -> Path:
    path = folder / f"{name}_batch{batch}.onnx"
    if not (path.exists() and path.with_suffix(".npz").exists()):
        images = torch.randn(batch, 3, 224, 224, generator=torch.Generator().manual_seed(batch))
        with torch.no_grad():
            export(network, {_INPUT: images}, {}, path)
    return path


@torch.no_grad()
def exact_answer(network: nn.Module, feeds: Feeds) -> np.ndarray:
    """Run the network in float64, with the batch norms as they are."""
    torch.backends.cudnn.benchmark = False  # one run does not repay the search
    in_doubles = copy.deepcopy(network).to("cuda", torch.float64)
    return in_doubles(torch.from_numpy(feeds[_INPUT]).to("cuda", torch.float64)).cpu().numpy()


def versions() -> dict[str, str]:
    return {"PyTorch": torch.__version__, "cuDNN": str(torch.backends.cudnn.version())}


def device_name() -> str:
    return torch.cuda.get_device_name()


def _folded(network: nn.Module) -> nn.Module:
    """Fold each batch norm into its convolution.

    In these networks, a batch norm is declared just after the convolution that feeds it.
    """
    network = copy.deepcopy(network)
    for parent in list(network.modules()):
        for (first, conv), (second, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())
    assert not any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
    return network


class CudaGraph:
    """A recorded run from float32 images to float32 scores, both on the device.

    Changes of type and layout are inside the graph.
    """

    @torch.no_grad()
    def __init__(self, network: nn.Module, feeds: Feeds, precision: str) -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        self._dtype = getattr(torch, precision)
        self._layout = torch.channels_last if precision == "float16" else torch.contiguous_format
        # The graph holds only the addresses of the weights, so they must live as long as it does.
        self._network = _folded(network).to("cuda", self._dtype).to(memory_format=self._layout)
        # These are not the images that are checked, so a replay that missed its input would be caught.
        self._images = torch.randn(feeds[_INPUT].shape, device="cuda")

        # cuDNN searches for its algorithms in the first run, which cannot be captured.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_RUNS):
                self._forward()
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._scores = self._forward()
        self._pinned_images = torch.empty(self._images.shape, pin_memory=True)
        self._pinned_scores = torch.empty(self._scores.shape, pin_memory=True)

    def _forward(self) -> torch.Tensor:
        return self._network(self._images.to(self._dtype, memory_format=self._layout)).float()

    def run_pageable(self, feeds: Feeds) -> Outputs:
        self._images.copy_(torch.from_numpy(feeds[_INPUT]))
        self._graph.replay()
        return [self._scores.cpu().numpy()]

    def run_pinned(self, feeds: Feeds) -> Outputs:
        self._pinned_images.copy_(torch.from_numpy(feeds[_INPUT]))
        self._images.copy_(self._pinned_images, non_blocking=True)
        self._graph.replay()
        self._pinned_scores.copy_(self._scores, non_blocking=True)
        torch.cuda.synchronize()
        return [self._pinned_scores.numpy().copy()]
