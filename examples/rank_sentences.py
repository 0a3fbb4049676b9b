"""Rank sentences by how near their meaning is to a query's, with all-MiniLM-L6-v2.

The model (90 MB) is downloaded from Hugging Face the first time. Run this with `make demo`, or after
`pip install '.[demo]'` with a query of your own: python examples/rank_sentences.py "Where can I get lunch?"
"""

import statistics
import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ulna

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "When does the boat depart?"
SENTENCES = [
    "The bakery on the corner sells warm sandwiches at noon.",
    "A kitten is asleep on the windowsill.",
    "The ferry leaves the harbour at dawn.",
    "Interest rates rose again this spring.",
    "Our train was delayed by an hour.",
]


def download(file: str) -> str:
    try:
        return hf_hub_download(REPOSITORY, file)
    except OSError as error:
        sys.exit(f"cannot download {file} of {REPOSITORY} from Hugging Face: {error}")


def tokenize(texts: list[str]) -> dict[str, np.ndarray]:
    """One batch, padded to its longest text. Any batch size and length run on the same compiled kernels."""
    tokenizer = Tokenizer.from_file(download("tokenizer.json")).compile()
    rows = [encoding.ids for encoding in tokenizer.encode_batch(texts, padding=None)]
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(rows)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def embed(model: ulna.Model, feeds: dict[str, np.ndarray]) -> np.ndarray:
    """A unit vector for each text: the direction of the mean of its tokens."""
    tokens = model.run(feeds)["last_hidden_state"]
    sums = (tokens * feeds["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    query = " ".join(sys.argv[1:]) or QUERY
    path, feeds = download("onnx/model.onnx"), tokenize([query, *SENTENCES])

    start = time.perf_counter()
    model = ulna.load(path, backends=["CpuAcc"])
    load_seconds = time.perf_counter() - start

    vectors = embed(model, feeds)
    print(f"Query: {query}\n")
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], SENTENCES, strict=True), reverse=True):
        print(f"{similarity:7.3f}  {sentence}")

    latencies = []
    for _ in range(30):
        start = time.perf_counter()
        model.run(feeds)
        latencies.append(time.perf_counter() - start)
    texts, length = feeds["input_ids"].shape
    print(f"\nLoaded on CpuAcc in {load_seconds:.1f} s.")
    print(f"{texts} texts of {length} tokens take {statistics.median(latencies) * 1e3:.1f} ms (median).")


if __name__ == "__main__":
    main()
