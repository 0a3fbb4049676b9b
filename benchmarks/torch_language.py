"""PyTorch's side of `benchmarks.gpu_language`: a model of transformers with a static cache, a step as a CUDA graph."""

import inspect
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

_WARM_UP_STEPS = 3


class TorchDecoder:
    """The layers of a `config.json`, with random weights in float16. It takes token ids, and gives NumPy logits."""

    @torch.no_grad()
    def __init__(self, config: Path, length: int, device: str = "cuda") -> None:
        settings = transformers.AutoConfig.for_model(**json.loads(config.read_text()))
        settings.initializer_range = 0.02  # larger weights magnify rounding, which would blunt the check
        torch.manual_seed(0)
        with torch.device(device):
            self._model = transformers.AutoModelForCausalLM.from_config(settings).to(torch.float16).eval()
        self._cache = transformers.StaticCache(config=settings, max_cache_len=length + _WARM_UP_STEPS)
        self._places = torch.arange(length + _WARM_UP_STEPS, device=device)
        self._token, self._length = (torch.zeros(1, dtype=torch.int64, device=device) for _ in range(2))
        self._graph: torch.cuda.CUDAGraph | None = None
        if device == "cuda":
            self._capture()

    def _capture(self) -> None:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_STEPS):
                self._forward(self._token)
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._logits = self._forward(self._token)
        self._pinned = torch.empty(self._logits.shape, pin_memory=True)
        self.rewind(0)

    def _forward(self, tokens: torch.Tensor) -> torch.Tensor:
        positions = self._length + self._places[: len(tokens)]
        mask = torch.where(self._places <= positions[:, None], 0.0, -torch.inf).to(torch.float16)
        names = inspect.signature(self._model.forward).parameters  # they differ between versions of transformers
        cached = {"cache" if "cache" in names else "past_key_values": self._cache}
        cached |= {"cache_position": positions} if "cache_position" in names else {}
        results = self._model(
            input_ids=tokens[None],
            attention_mask=mask[None, None],
            position_ids=positions[None],
            logits_to_keep=1,
            **cached,
        )
        self._length += len(tokens)
        return results.logits[0, -1].float()

    @torch.no_grad()
    def feed(self, tokens: Sequence[int]) -> np.ndarray:
        if self._graph is None or len(tokens) > 1:
            return self._forward(torch.tensor(tokens, device=self._places.device)).cpu().numpy()
        self._token.fill_(tokens[0])
        self._graph.replay()
        self._pinned.copy_(self._logits, non_blocking=True)
        torch.cuda.synchronize()
        return self._pinned.numpy().copy()

    def rewind(self, length: int) -> None:
        self._length.fill_(length)
        for layer in self._cache.layers:
            if torch.is_tensor(count := getattr(layer, "cumulative_length", None)):
                count.fill_(length)

    @torch.no_grad()
    def without_cache(self, tokens: Sequence[int]) -> np.ndarray:
        """Return the logits after some tokens, from one plain run."""
        ids = torch.tensor([tokens], device=self._places.device)
        return self._model(input_ids=ids, use_cache=False).logits[0, -1].float().cpu().numpy()
