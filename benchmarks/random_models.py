"""Export a ResNet-50 and a MiniLM-sized BERT with random weights, for a machine that cannot download the real ones.

They are written to the folder as `resnet50_random` and `bert_random`. This needs torch and torchvision.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn

WIDTH, HEADS, LAYERS, VOCABULARY, POSITIONS = 384, 12, 6, 30522, 512


def classifier(name: str) -> nn.Module:
    """Build a classifier with random weights.

    With torchvision's own initialisation outputs can vanish, and then a kernel that wrote zeros would pass.
    """
    model = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.constant_(module.weight, 0.3)
            nn.init.constant_(module.bias, 0.3)
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.feed_forward = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: torch.Tensor, penalty: torch.Tensor) -> torch.Tensor:
        heads = (x.shape[0], x.shape[1], HEADS, WIDTH // HEADS)
        query, key, value = (each(x).reshape(heads).transpose(1, 2) for each in (self.query, self.key, self.value))
        weights = (query @ key.transpose(2, 3) / (WIDTH // HEADS) ** 0.5 + penalty).softmax(-1)
        x = self.first_norm(x + self.mix((weights @ value).transpose(1, 2).reshape(x.shape)))
        return self.second_norm(x + self.feed_forward(x))


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.norm = nn.Embedding(VOCABULARY, WIDTH), nn.LayerNorm(WIDTH)
        self.positions = nn.Parameter(torch.randn(POSITIONS, WIDTH))
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(LAYERS))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        x = self.norm(self.words(ids) + self.positions[: ids.shape[1]])
        penalty = (1 - mask[:, None, None].float()) * torch.finfo(torch.float32).min
        for layer in self.layers:
            x = layer(x, penalty)
        return x


def export(model: nn.Module, feeds: dict[str, torch.Tensor], dynamic: dict[int, str], path: Path) -> None:
    axes = dict.fromkeys(feeds, dynamic)
    torch.onnx.export(
        model.eval(),
        tuple(feeds.values()),
        path,
        input_names=list(feeds),
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    np.savez(path.with_suffix(".npz"), **{name: tensor.numpy() for name, tensor in feeds.items()})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.random_models", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.manual_seed(0)
    resnet50 = classifier("resnet50")
    export(resnet50, {"image": torch.randn(1, 3, 224, 224)}, {0: "batch"}, folder / "resnet50_random.onnx")
    tokens = {"ids": torch.randint(VOCABULARY, (1, 64)), "mask": (torch.arange(64) < 60).long()[None]}
    export(Bert(), tokens, {0: "batch", 1: "length"}, folder / "bert_random.onnx")


if __name__ == "__main__":
    main()
