"""What the reference of operators says of each ONNX operator, beyond that it is supported.

Limits that hold for all are not repeated here: there are no strings, optionals or sparse tensors; complex numbers can
only be moved; and a tensor that lists sizes or axes must have a constant length.
"""

_CONSTANT_FILTER = "The weights must have a constant shape."
_WIDE_PRODUCTS = "Integers must have 32 or 64 bits."
_BYTE_PRODUCTS = "Both operands must be int8 or uint8."
_RECURRENT = (
    "The activations must be Relu, Sigmoid, Softsign or Tanh, so activation_alpha and activation_beta are refused."
)
_RANDOM = "A seed gives the same series on every backend of Ulna, but not another engine's."
_CASTS = "The 8-bit and 4-bit floats and the 4-bit and 2-bit integers can be cast from, if constant, but not cast to."
_ATTENTION = "do_rotary and past_present_share_buffer are refused, and so is a mask of rank 4."
_INTERPOLATION = "Only floats and 8-bit integers can be interpolated, and an axis may have at most 2**24 elements."
_CONSTANT_POSITION = "The position must be constant."
_SCATTERS = "Booleans cannot be combined by add, mul or mean."
_AMBIGUOUS_AVERAGE = (
    "count_include_pad is refused together with ceil_mode if a dilated window ends beyond the pads, since ONNX's "
    "tests and ONNX Runtime disagree on that divisor."
)

LIMITS: dict[str, str] = {
    "AveragePool": _AMBIGUOUS_AVERAGE,
    "BatchNormalization": "The outputs for training are refused before opset 14, which added training_mode.",
    "Bernoulli": _RANDOM,
    "BitCast": "Neither type may be complex, or narrower than a byte, or an 8-bit float.",
    "Cast": _CASTS,
    "CastLike": _CASTS,
    "Constant": "sparse_value, value_string and value_strings are refused.",
    "Conv": _CONSTANT_FILTER,
    "ConvInteger": f"{_CONSTANT_FILTER} {_BYTE_PRODUCTS}",
    "ConvTranspose": f"{_CONSTANT_FILTER} Strides so long that the rearranged weights would be huge are refused.",
    "DFT": "The axis must be constant, and unless the transform is one-sided, so must the size of the last axis.",
    "DequantizeLinear": (
        "Tensors of 2 or 4 bits, and 8-bit floats, cannot be inputs of the model: they must be constants, or integers "
        "from QuantizeLinear. Scales in blocks lead to float32 arithmetic, not to integer kernels."
    ),
    "Dropout": "training_mode must be absent or constantly false, unless the ratio is constantly 0.",
    "Einsum": _WIDE_PRODUCTS,
    "GRU": _RECURRENT,
    "GatherND": "The last axis of the indices must have a constant size.",
    "Gemm": "Integers must have 32 or 64 bits, and for them alpha and beta must be whole numbers.",
    "GridSample": "Only floats can be interpolated; mode nearest takes any type.",
    "If": "If data decides the condition, both branches must give tensors, not sequences.",
    "LSTM": _RECURRENT,
    "Loop": (
        "A carried tensor may change its sizes but not its rank. A loop that carries a sequence is unrolled, so it "
        "must have a constant number of rounds, at most 1,024."
    ),
    "LpNormalization": "p must be 1 or 2.",
    "MatMul": _WIDE_PRODUCTS,
    "MatMulInteger": _BYTE_PRODUCTS,
    "MaxUnpool": "A negative index counts from the end, where the specification has no meaning for it.",
    "Multinomial": _RANDOM,
    "QLinearConv": f"{_CONSTANT_FILTER} {_BYTE_PRODUCTS}",
    "QLinearMatMul": f"{_BYTE_PRODUCTS} If one is a vector, each must have a single scale.",
    "QuantizeLinear": (
        "Quantizing to 8-bit or 4-bit floats is refused. Integers of 2 or 4 bits can only go on to be dequantized or "
        "cast, and cannot be outputs of the model."
    ),
    "RNN": _RECURRENT,
    "RandomNormal": _RANDOM,
    "RandomNormalLike": _RANDOM,
    "RandomUniform": _RANDOM,
    "RandomUniformLike": _RANDOM,
    "Resize": (
        f"{_INTERPOLATION} Mode nearest settles ties exactly for sizes, for scales such as 2 or 0.75, and for "
        "half_pixel_symmetric, where ONNX Runtime may be a pixel off; other scales are applied in float32, as it does."
    ),
    "STFT": "Unless the transform is one-sided, the last axis must have a constant size.",
    "Scan": "The batched form of opset 8 is refused. A state may not change its rank.",
    "ScatterElements": _SCATTERS,
    "ScatterND": f"The last axis of the indices must have a constant size. {_SCATTERS}",
    "SequenceAt": "The position must be constant, unless all the tensors have one shape.",
    "SequenceConstruct": "A sequence exists only inside a model: it cannot be an input or an output.",
    "SequenceErase": _CONSTANT_POSITION,
    "SequenceInsert": _CONSTANT_POSITION,
    "SequenceMap": "The sequences may have at most 1,024 tensors.",
    "Shrink": "For integers, the bias must be a whole number.",
    "SimplifiedLayerNormalization": "It is not in the standard: ONNX Runtime's tools write it into this domain.",
    "SplitToSequence": "The number of parts must be constant, and at most 4,096 unless their sizes are listed.",
    "Unique": "An axis is refused, unless the input is a vector.",
    "Upsample": _INTERPOLATION,
    "com.microsoft.Attention": _ATTENTION,
    "com.microsoft.DequantizeLinear": "Several scales need an axis.",
    "com.microsoft.DynamicQuantizeLSTM": (
        f"{_RECURRENT} The range of each quantization includes the rows past a sequence's length, so with "
        "sequence_lens the rounding may differ from ONNX Runtime's."
    ),
    "com.microsoft.FusedConv": "The activation must be Clip, HardSigmoid, LeakyRelu, Relu, Sigmoid or Tanh.",
    "com.microsoft.FusedGemm": "The activation must be HardSigmoid, LeakyRelu, Relu, Sigmoid or Tanh.",
    "com.microsoft.GatherBlockQuantized": (
        "The table must be constant. An index that is out of range is an InputError, where ONNX Runtime gives zeros."
    ),
    "com.microsoft.GroupQueryAttention": (
        "It must be causal. A quantized or sliding cache, the norms of queries and keys, query_seqlens and the output "
        "of scores are refused. With a local window, the results for a prompt's padding differ from ONNX Runtime's."
    ),
    "com.microsoft.MatMulBnb4": (
        "The weights must be constant, and transB must be 1. They are expanded to float32 when the model is loaded."
    ),
    "com.microsoft.MatMulNBits": (
        "The weights must be constant, of 2, 4 or 8 bits, with no g_idx and not prepacked. They stay packed on "
        "CpuAcc. An accuracy_level of 4 rounds the input to 8 bits, and the others compute in float32."
    ),
    "com.microsoft.MultiHeadAttention": (
        "Packed queries, keys and values, a shared buffer for the past, cache_indirection and the output of scores are "
        "refused, and so are masks of rank 4 or of 3 * batch + 2 elements. If it is unidirectional, there must be one "
        "query, or one for each new key."
    ),
    "com.microsoft.QAttention": _ATTENTION,
    "com.microsoft.QLinearAveragePool": _AMBIGUOUS_AVERAGE,
    "com.microsoft.QLinearConv": f"{_CONSTANT_FILTER} {_BYTE_PRODUCTS}",
    "com.microsoft.QuantizeLinear": "Several scales need an axis.",
    "com.microsoft.RotaryEmbedding": (
        "is_packed_batching and a scale other than 1 are refused. The tables may have no column to spare."
    ),
}
"""What is refused, or differs from the specification or from ONNX Runtime."""

_TRANSFORM = "The transform itself, if its length is not constant or is above 2**22."

NEEDS_CPU_REF: dict[str, str] = {"DFT": _TRANSFORM, "STFT": _TRANSFORM, "Unique": "Finding the equal elements, always."}
"""Which part of an operator has no kernel, and when. The rest of it runs on any backend."""

_DRAWING = "Drawing the random bits."

NEEDS_CPU: dict[str, str] = {
    "Bernoulli": _DRAWING,
    "Multinomial": _DRAWING,
    "NonMaxSuppression": "Choosing the boxes.",
    "RandomNormal": _DRAWING,
    "RandomNormalLike": _DRAWING,
    "RandomUniform": _DRAWING,
    "RandomUniformLike": _DRAWING,
    "TopK": "The sorting, unless only the largest is wanted.",
}
"""The same for the parts that CpuAcc can run too."""
