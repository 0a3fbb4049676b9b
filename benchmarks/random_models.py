"""Export a ResNet-50, a MiniLM-sized BERT and a YOLO-style detector with random weights, so that none is downloaded.

They are written to the folder as `resnet50_random`, `bert_random` and `yolo_random`. This needs torch and torchvision.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn

WIDTH, HEADS, LAYERS, VOCABULARY, POSITIONS = 384, 12, 6, 30522, 512


def classifier(name: str) -> nn.Module:
    return calibrated(torchvision.models.get_model(name), torch.randn(4, 3, 224, 224))


def calibrated(model: nn.Module, images: torch.Tensor) -> nn.Module:
    """Fit a model's batch norms to its random weights.

    With the default initialisation outputs can vanish, and then a kernel that wrote zeros would pass.
    """
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.constant_(module.weight, 0.3)
            nn.init.constant_(module.bias, 0.3)
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(images)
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


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    layers = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs), nn.SiLU()
    return nn.Sequential(*layers)


class CrossStage(nn.Module):
    """Passes half of its channels through a chain of bottlenecks, and joins all that it has seen."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, *, is_residual: bool = False) -> None:
        super().__init__()
        half, self.is_residual = outputs // 2, is_residual
        self.first, self.last = conv(inputs, outputs), conv((2 + depth) * half, outputs)
        self.chain = nn.ModuleList(nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for link in self.chain:
            parts.append(parts[-1] + link(parts[-1]) if self.is_residual else link(parts[-1]))
        return self.last(torch.cat(parts, 1))


class PoolPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = conv(width, width // 2), conv(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """YOLOv8n's layers for 640x640, then the best 300 of its 672,000 scores, and suppression within each class."""

    CLASSES, BINS, CANDIDATES, SIDE, STRIDES = 80, 16, 300, 640, (8, 16, 32)

    def __init__(self) -> None:
        super().__init__()

        def stage(width: int, depth: int) -> nn.Module:
            return nn.Sequential(conv(width // 2, width, 3, 2), CrossStage(width, width, depth, is_residual=True))

        def branches(width: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(conv(inputs, width, 3), conv(width, width, 3), nn.Conv2d(width, outputs, 1))
                for inputs in (64, 128, 256)
            )

        self.fine = nn.Sequential(conv(3, 16, 3, 2), stage(32, 1), stage(64, 2))
        self.middle, self.coarse = stage(128, 2), nn.Sequential(stage(256, 1), PoolPyramid(256))
        self.up = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.shrink = nn.ModuleList([conv(64, 64, 3, 2), conv(128, 128, 3, 2)])
        self.down = nn.ModuleList([CrossStage(192, 128), CrossStage(384, 256)])
        self.sides, self.scores = branches(64, 4 * self.BINS), branches(80, self.CLASSES)
        cells = [torch.cartesian_prod(*[torch.arange(0.5, self.SIDE // each)] * 2).T for each in self.STRIDES]
        self.centres = torch.cat(cells, 1).flip(0)
        self.steps = torch.cat([torch.full(((self.SIDE // each) ** 2,), float(each)) for each in self.STRIDES])

    def features(self, image: torch.Tensor) -> list[torch.Tensor]:
        fine = self.fine(image)
        coarse = self.coarse(middle := self.middle(fine))
        middle = self.up[0](torch.cat([nn.functional.interpolate(coarse, scale_factor=2.0), middle], 1))
        fine = self.up[1](torch.cat([nn.functional.interpolate(middle, scale_factor=2.0), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        return [fine, middle, self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))]

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        features = self.features(image)
        sides, scores = (
            torch.cat([branch(x).flatten(2) for branch, x in zip(head, features, strict=True)], 2)[0]
            for head in (self.sides, self.scores)
        )
        distances = (sides.reshape(4, self.BINS, -1).softmax(1) * torch.arange(float(self.BINS))[:, None]).sum(1)
        corners = (torch.cat([self.centres - distances[:2], self.centres + distances[2:]]) * self.steps).T
        best, places = scores.sigmoid().T.flatten().topk(self.CANDIDATES)
        boxes, classes = corners[places // self.CLASSES], places % self.CLASSES
        kept = torchvision.ops.nms(boxes + classes[:, None] * 4.0 * self.SIDE, best, 0.7)
        return boxes[kept], best[kept], classes[kept]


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
    torch.manual_seed(0)
    image = torch.rand(1, 3, Detector.SIDE, Detector.SIDE)
    export(calibrated(Detector(), image), {"image": image}, {}, folder / "yolo_random.onnx")


if __name__ == "__main__":
    main()
