"""Export eight common architectures with random weights, and three quantized ones, so that none is downloaded.

This needs torch, timm, transformers and onnxscript. The weights serve for timing and for comparing engines.
"""

import argparse
import multiprocessing
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.engines import Feeds
from benchmarks.random_models import calibrated

_TIMM_NAMES = {
    "mobilenet_v2": "mobilenetv2_100",
    "resnet50_static": "resnet50",
    "efficientnet_b0": "efficientnet_b0",
    "convnext_tiny": "convnext_tiny",
    "vit_small": "vit_small_patch16_224",
    "swin_tiny": "swin_tiny_patch4_window7_224",
}
FLOAT_MODELS = (*_TIMM_NAMES, "bert_base", "whisper_encoder")
QUANTIZED_MODELS = {
    "mobilenet_v2_qdq": "mobilenet_v2",
    "resnet50_static_qdq": "resnet50_static",
    "bert_base_dynamic": "bert_base",
}


class HiddenStates(nn.Module):
    """A model of `transformers` that returns only its last hidden states."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs).last_hidden_state


def network_of(name: str) -> nn.Module:
    """Make a float model. One version of PyTorch always gives it the same weights."""
    torch.manual_seed(0)
    if name in _TIMM_NAMES:
        import timm

        # ConvNeXt's layer scales start so small that its blocks would add nothing to the answer.
        options = {"ls_init_value": 0.3} if name == "convnext_tiny" else {}
        return calibrated(timm.create_model(_TIMM_NAMES[name], **options), torch.rand(4, 3, 224, 224)).eval()
    from transformers import BertConfig, BertModel, WhisperConfig, WhisperModel

    return HiddenStates(
        BertModel(BertConfig()) if name == "bert_base" else WhisperModel(WhisperConfig()).encoder
    ).eval()


def feeds_of(name: str, batch: int) -> Feeds:
    """Draw pictures of 224x224, 128 tokens, or 30 seconds of a spectrogram."""
    generator = np.random.default_rng(batch)
    if name == "bert_base":
        tokens = generator.integers(1000, 20_000, (batch, 128))
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
    if name == "whisper_encoder":
        return {"input_features": generator.standard_normal((batch, 80, 3000), np.float32)}
    return {"image": generator.random((batch, 3, 224, 224), np.float32)}


def exported(folder: Path, names: Iterable[str], batches: Iterable[int] = (1,)) -> dict[tuple[str, int], Path]:
    """Export, side by side, those of the models that the folder lacks, with their inputs. Return the paths of all."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {(name, n): folder / f"{name}{f'_b{n}' * (n > 1)}.onnx" for name in names for n in batches}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        missing = [(path, *key) for key, path in paths.items() if not path.with_suffix(".npz").exists()]
        for job in [pool.submit(_export, *each) for each in missing]:
            job.result()
    return paths


def _export(path: Path, name: str, batch: int) -> None:
    torch.set_num_threads(1)
    source = QUANTIZED_MODELS.get(name, name)
    network, feeds = network_of(source), feeds_of(source, batch)
    with torch.no_grad():
        inputs = tuple(map(torch.from_numpy, feeds.values()))
        torch.onnx.export(network, inputs, path, input_names=list(feeds), external_data=False, verbose=False)
    if source != name:
        _quantize(path, feeds if name.endswith("_qdq") else None)
    np.savez(path.with_suffix(".npz"), **feeds)


def _quantize(path: Path, sample: Feeds | None) -> None:
    """Quantize a file in place with ONNX Runtime's tools: statically if there is a sample, or else dynamically."""
    import onnx
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic, quantize_static

    class OneSample(CalibrationDataReader):
        def __init__(self) -> None:
            self._unread = [sample]

        def get_next(self) -> Feeds | None:
            return self._unread.pop() if self._unread else None

    model = onnx.load(path)
    model.graph.ClearField("value_info")  # the quantizer's transposed weights would contradict it
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, source := Path(scratch, path.name))
        if sample:
            quantize_static(source, path, OneSample(), per_channel=True, activation_type=QuantType.QUInt8)
        else:
            quantize_dynamic(source, path)


def main(arguments: Sequence[str] | None = None) -> None:
    known = [*FLOAT_MODELS, *QUANTIZED_MODELS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.architectures", description=__doc__)
    parser.add_argument("folder", type=Path, help="gets NAME.onnx, and its inputs in NAME.npz")
    parser.add_argument("--models", nargs="+", choices=known, default=known, metavar="NAME", help=", ".join(known))
    options = parser.parse_args(arguments)
    print(*exported(options.folder, options.models).values(), sep="\n")


if __name__ == "__main__":
    main()
