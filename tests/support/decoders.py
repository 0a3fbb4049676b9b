"""Decoders with a key-value cache, built in memory as the exporters spell them, and ONNX Runtime as their judge.

model = decoder("grouped")                  # as ONNX Runtime GenAI's builder writes one, on GroupQueryAttention
model = decoder("plain", positions=True)    # as Optimum does, on Concat, MatMul and Softmax
expected = reference_logits(model, [5, 1, 4])

Both forms compute the same function: Llama's, with weights by the names that transformers gives them.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.onnx import Net, body, element_type, floats, run_onnxruntime

_PARTS = "key", "value"


@dataclass(frozen=True)
class Sizes:
    vocabulary: int = 264
    layers: int = 2
    heads: int = 4
    cache_heads: int = 2
    head_size: int = 16
    hidden: int = 48
    max_length: int = 640
    rope_theta: float = 10000.0

    @property
    def width(self):
        return self.heads * self.head_size


TINY = Sizes()


def random_weights(sizes=TINY):
    width, shared = sizes.width, sizes.cache_heads * sizes.head_size
    matrices = {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (shared, width),
        "self_attn.v_proj": (shared, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (sizes.hidden, width),
        "mlp.up_proj": (sizes.hidden, width),
        "mlp.down_proj": (width, sizes.hidden),
    }
    shapes = {"embed_tokens": (sizes.vocabulary, width), "norm": (width,)}
    for layer in range(sizes.layers):
        own = matrices | {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in own.items()}
    return {
        f"model.{name}.weight": floats(*shape, seed=seed) / np.float32(shape[1] ** 0.5 if shape[1:] else 1)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def decoder(form, sizes=TINY, weights=None, *, positions=False, cache_type=np.float32, steps="sequence_length"):
    """Return a ModelProto.

    Args:
        form: "grouped", "plain", or "merged", which has two plain decoders in an If on `use_cache_branch`. As in
            Optimum's, the branch that reads the cache is right only for one token.
        positions: Whether `position_ids` is an input.
        cache_type: That of the keys, the values and the logits.
        steps: The declared length of `input_ids`.
    """
    net, weights = Net(), weights or random_weights(sizes)
    net.input("input_ids", ["batch_size", steps], np.int64)
    net.input("attention_mask", ["batch_size", "total_sequence_length"], np.int64)
    if positions:
        net.input("position_ids", ["batch_size", steps], np.int64)
    slots = [f"{layer}.{part}" for layer in range(sizes.layers) for part in _PARTS]
    for slot in slots:
        shape = ["batch_size", sizes.cache_heads, "past_sequence_length", sizes.head_size]
        net.input(f"past_key_values.{slot}", shape, cache_type)

    def layers(net, **options):
        return _Layers(net, sizes, weights, positions, cache_type, **options).results()

    if form == "merged":
        results = net.If(
            net.input("use_cache_branch", [1], bool),
            then_branch=body("cached", {}, lambda net: layers(net, is_causal=False)),
            else_branch=body("first", {}, lambda net: layers(net, has_past=False)),
            outputs=1 + len(slots),
        )
    else:
        results = layers(net, is_grouped={"grouped": True, "plain": False}[form])
    model = net.proto(**dict(zip(["logits", *(f"present.{slot}" for slot in slots)], results, strict=True)))
    shape = ["batch_size", steps, sizes.vocabulary]
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("logits", element_type(cache_type), shape))
    return model


class _Layers:
    def __init__(self, net, sizes, weights, positions, cache_type, *, is_grouped=False, is_causal=True, has_past=True):
        self.net, self.sizes, self.weights, self.cache_type = net, sizes, weights, np.dtype(cache_type)
        self.is_grouped, self.has_past = is_grouped, has_past
        pairs = sizes.head_size // 2
        angles = np.arange(sizes.max_length)[:, None] * sizes.rope_theta ** -(np.arange(pairs) / pairs)
        tables = [each(angles).astype(np.float32) for each in (np.cos, np.sin)]
        total, count = (net.Gather(net.Shape(name), 1) for name in ("attention_mask", "input_ids"))
        if is_grouped:
            last = net.Sub(net.ReduceSum("attention_mask", [1], keepdims=0), 1)
            self.lengths = [net.Cast(each, to=onnx.TensorProto.INT32) for each in (last, total)]
            self.tables = [net.constant(each.astype(cache_type)) for each in tables]
            return
        queries = net.Range(net.Sub(total, count), total, 1)
        rows = "position_ids" if positions else net.Unsqueeze(queries, [0])
        self.tables = [net.Unsqueeze(net.Gather(np.tile(each, 2), rows), [1]) for each in tables]
        is_seen = net.Cast(net.Unsqueeze("attention_mask", [1, 2]), to=onnx.TensorProto.BOOL)
        if is_causal:
            is_seen = net.And(is_seen, net.LessOrEqual(net.Range(0, total, 1), net.Unsqueeze(queries, [1])))
        self.mask = net.Where(is_seen, 0.0, float(np.finfo(np.float32).min))

    def results(self):
        """Return the logits, and then each layer's keys and values."""
        net, presents = self.net, []
        x = net.Gather(self.weights["model.embed_tokens.weight"], "input_ids")
        for layer in range(self.sizes.layers):
            name = f"layers.{layer}"
            normal = self._norm(x, f"{name}.input_layernorm")
            projections = [self._product(normal, f"{name}.self_attn.{each}_proj") for each in "qkv"]
            past = [f"past_key_values.{layer}.{part}" for part in _PARTS]
            mixed, *present = (self._grouped if self.is_grouped else self._plain)(*projections, past)
            presents += present
            x = net.Add(x, self._product(mixed, f"{name}.self_attn.o_proj"))
            normal = self._norm(x, f"{name}.post_attention_layernorm")
            gate, up = (self._product(normal, f"{name}.mlp.{each}_proj") for each in ("gate", "up"))
            x = net.Add(x, self._product(net.Mul(net.Mul(gate, net.Sigmoid(gate)), up), f"{name}.mlp.down_proj"))
        return [self._stored(self._product(self._norm(x, "norm"), "embed_tokens")), *presents]

    def _product(self, x, name):
        return self.net.MatMul(x, self.weights[f"model.{name}.weight"].T)

    def _norm(self, x, name):
        net = self.net
        scale = net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x), [-1]), 1e-5))
        return net.Mul(net.Div(x, scale), self.weights[f"model.{name}.weight"])

    def _stored(self, x):
        return x if self.cache_type == np.float32 else self.net.Cast(x, to=element_type(self.cache_type))

    def _widened(self, x):
        return x if self.cache_type == np.float32 else self.net.Cast(x, to=onnx.TensorProto.FLOAT)

    def _grouped(self, queries, keys, values, past):
        mixed, *present = self.net.GroupQueryAttention(
            *map(self._stored, (queries, keys, values)),
            *past,
            *self.lengths,
            *self.tables,
            num_heads=self.sizes.heads,
            kv_num_heads=self.sizes.cache_heads,
            do_rotary=1,
            domain="com.microsoft",
            outputs=3,
        )
        return self._widened(mixed), *present

    def _plain(self, queries, keys, values, past):
        net, sizes = self.net, self.sizes
        queries = self._rotated(self._heads(queries, sizes.heads))
        keys, values = self._rotated(self._heads(keys, sizes.cache_heads)), self._heads(values, sizes.cache_heads)
        present = [self._stored(keys), self._stored(values)]
        if self.has_past:
            present = [net.Concat(old, new, axis=2) for old, new in zip(past, present, strict=True)]
        keys, values = (self._repeated(self._widened(each)) for each in present)
        scores = net.Mul(net.MatMul(queries, net.Transpose(keys, perm=[0, 1, 3, 2])), sizes.head_size**-0.5)
        mixed = net.MatMul(net.Softmax(net.Add(scores, self.mask)), values)
        return net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, sizes.width]), *present

    def _heads(self, x, count):
        return self.net.Transpose(self.net.Reshape(x, [0, 0, count, self.sizes.head_size]), perm=[0, 2, 1, 3])

    def _rotated(self, x):
        net, (cosines, sines) = self.net, self.tables
        first, second = net.Split(x, axis=-1, num_outputs=2, outputs=2)
        return net.Add(net.Mul(x, cosines), net.Mul(net.Concat(net.Neg(second), first, axis=-1), sines))

    def _repeated(self, x):
        net, sizes = self.net, self.sizes
        copies = net.Expand(net.Unsqueeze(x, [2]), [1, 1, sizes.heads // sizes.cache_heads, 1, 1])
        return net.Reshape(copies, [0, sizes.heads, -1, sizes.head_size])


def bigram_decoder(table):
    """Return a decoder whose logits are the row of `table` for the last token. Its cache only holds the tokens."""
    net = Net()
    tokens = net.input("input_ids", ["batch_size", "sequence_length"], np.int64)
    past = net.input("past_key_values.0.key", ["batch_size", 1, "past_sequence_length", 1])
    present = net.Concat(past, net.Unsqueeze(net.Cast(tokens, to=onnx.TensorProto.FLOAT), [1, 3]), axis=2)
    return net.proto(logits=net.Gather(table, tokens), **{"present.0.key": present})


def first_feeds(model, tokens):
    """Return the feeds of a decoder's first step, with an empty cache."""
    known = {
        "input_ids": np.int64([tokens]),
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(len(tokens))[None],
        "use_cache_branch": np.array([False]),
    }

    def empty(tensor):
        shape = [1, *(dim.dim_value for dim in tensor.shape.dim[1:])]
        return np.zeros(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))

    return {
        each.name: known[each.name] if each.name in known else empty(each.type.tensor_type)
        for each in model.graph.input
    }


def reference_logits(model, tokens):
    """Return ONNX Runtime's float32 [tokens, vocabulary], from one run that uses no cache."""
    return run_onnxruntime(model.SerializeToString(), first_feeds(model, tokens))["logits"][0].astype(np.float32)


def in_blocks(model, block=16):
    """Round the weights of a decoder's products to 4 bits, as MatMulNBits on float activations."""
    constants = {each.name: each for each in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in constants:
            weights = numpy_helper.to_array(constants[node.input[1]]).T
            blocks = weights.reshape(len(weights), -1, block)
            scales = abs(blocks).max(-1) / np.float32(7)
            codes = np.uint8(np.rint(blocks / scales[..., None]) + 8)
            parts = {
                f"{node.output[0]}.codes": codes[..., ::2] | codes[..., 1::2] << 4,
                f"{node.output[0]}.scales": scales,
            }
            model.graph.initializer.extend(numpy_helper.from_array(each, name) for name, each in parts.items())
            sizes = {"N": len(weights), "K": weights.shape[1], "block_size": block, "bits": 4}
            inputs = [node.input[0], *parts]
            node.CopyFrom(helper.make_node("MatMulNBits", inputs, node.output, domain="com.microsoft", **sizes))
    return model
