import numpy as np
import pytest

import ulna
from tests.support.onnx import floats
from tests.support.onnx_cases import cases
from tests.support.onnx_packs import Fed, assert_rows_agree, int64s, model_of, node, packed
from tests.support.targets import Target

DOMAIN = "com.microsoft"
HEADS, SHARED, DEPTH = 4, 2, 32


def tables(pairs):
    angles = np.arange(12, dtype=np.float32)[:, None] / np.arange(1, pairs + 1, dtype=np.float32)
    return np.cos(angles), np.sin(angles)


def test_rotary_embeddings(target):
    x, positions = Fed(floats(2, 3, 24)), Fed(int64s([0, 1, 2], [9, 4, 11]))
    table = {
        "halves": node("RotaryEmbedding", x, positions, *tables(4)),
        "interleaved, from an offset": node("RotaryEmbedding", x, Fed(int64s(5)), *tables(6), interleaved=1),
        "in part": node("RotaryEmbedding", x, positions, *tables(2), num_heads=3, rotary_embedding_dim=4),
        "in heads": node("RotaryEmbedding", Fed(floats(2, 5, 3, 8), True), positions, *tables(4)),
    }
    assert_rows_agree(target, table, domain=DOMAIN)


def attention(*rest, inputs=("queries", "keys", "values"), **options):
    operands = *inputs, "old keys", "old values", "last", "total", *rest
    return node("GroupQueryAttention", *operands, num_heads=HEADS, kv_num_heads=SHARED, outputs=3, **options)


def step(steps, cache, lengths):
    """`lengths` include the new steps."""
    batch, total = len(lengths), max(lengths)
    queries, keys, values = (floats(batch, steps, n * DEPTH, seed=i) for i, n in enumerate([HEADS, SHARED, SHARED]))
    return {
        "queries": queries,
        "keys": keys,
        "values": values,
        "packed": np.concatenate([queries, keys, values], -1),
        "old keys": floats(batch, SHARED, cache, DEPTH),
        "old values": floats(batch, SHARED, cache, DEPTH, seed=1),
        "last": np.int32(lengths)[:, None] - 1,
        "total": np.array(total, np.int32),
        "bias": floats(1, HEADS, steps, total),
        "positions": np.arange(batch * steps).reshape(batch, steps) // 2 + 3,
    }


PROMPT, RAGGED_STEP, ROOMY_CACHE = step(4, 0, [4, 4]), step(1, 4, [5, 3]), step(1, 9, [6, 2])
PADDED_PROMPT, FURTHER_PROMPT = step(4, 0, [4, 3]), step(3, 4, [7])
RUNS = PROMPT, RAGGED_STEP, ROOMY_CACHE, FURTHER_PROMPT


def test_group_query_attention_takes_a_prompt_and_then_steps(target):
    table = {"y": attention(*tables(16), do_rotary=1)}
    assert_rows_agree(target, table, *RUNS, PADDED_PROMPT, dynamic=True, domain=DOMAIN)


def test_a_layer_with_no_keys_of_its_own_reads_the_past(target):
    runs = [step(1, 5, [5]), step(3, 7, [7]), step(1, 9, [6, 2]), step(4, 4, [4, 3])]
    runs = [run | {name: run[name][:, :0] for name in ("keys", "values")} for run in runs]
    assert_rows_agree(target, {"y": attention(*tables(16), do_rotary=1)}, *runs, dynamic=True, domain=DOMAIN)


@pytest.mark.parametrize("name", ["CpuRef", "CpuAcc"])
def test_the_options_of_group_query_attention(name):
    table = {
        "plain": attention(),
        "packed together": attention(inputs=("packed", None, None)),
        "given positions": attention(*tables(8), "positions", do_rotary=1, rotary_interleaved=1),
        "window and cap": attention(local_window_size=2, softcap=1.5, scale=0.3),
        "bias and sinks": attention(None, None, None, "bias", floats(HEADS)),
        "smooth": attention(smooth_softmax=1),
    }
    assert_rows_agree(Target(name), table, *RUNS, dynamic=True, domain=DOMAIN)


def test_a_length_beyond_the_cache_is_an_input_error(backend):
    model, feeds = packed({"y": attention()}, step(1, 2, [6]), domain=DOMAIN)
    with pytest.raises(ulna.InputError, match="out of range"):
        backend.load(model).run(feeds)


@cases(
    {
        "quantized cache": (attention(k_quant_type="PER_TENSOR"), "k_quant_type"),
        "sliding cache": (attention(sliding_window_cache=1), "sliding_window_cache"),
        "norms": (attention(*[None] * 7, floats(DEPTH), floats(DEPTH)), "input 14"),
    }
)
def test_refusals(row):
    with pytest.raises(ulna.UnsupportedError, match=row[1]):
        ulna.load(model_of({"y": row[0]}, step(1, 2, [3]), domain=DOMAIN), backends=["CpuRef"])


def test_a_bias_with_no_axes_is_refused():
    table = {"y": attention(None, None, None, floats())}
    with pytest.raises(ulna.ModelError, match="an axis for the keys"):
        ulna.load(model_of(table, step(1, 2, [3]), domain=DOMAIN), backends=["CpuRef"])
