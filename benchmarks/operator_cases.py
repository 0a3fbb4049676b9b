"""The layers that `benchmarks.operators` times, by family, at sizes that vision, speech and language models have.

A case is a function that writes its model. Names that begin with a capital word are TFLite's operators.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.one_layer import Fed, OneLayer, onnx_layer, tflite_layer

NCHW, NHWC, TOKENS = (1, 64, 56, 56), (1, 56, 56, 64), (1, 384, 768)
RANDOM = "Random numbers"


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def uniform(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).random(shape, np.float32)


def weights(*shape: int, seed: int = 1) -> np.ndarray:
    return normal(*shape, seed=seed) / np.float32(math.sqrt(math.prod(shape[1:])))


def x(*shape: int, seed: int = 0) -> Fed:
    return Fed(normal(*shape, seed=seed))


def picks(limit: int, *shape: int, dtype: type = np.int64) -> Fed:
    return Fed(np.random.default_rng(shape).integers(limit, size=shape).astype(dtype))


def distinct(limit: int, *shape: int) -> Fed:
    return Fed(np.random.default_rng(shape).permutation(limit)[: math.prod(shape)].reshape(shape))


def boxes(count: int, side: float = 640) -> np.ndarray:
    centres, halves = uniform(count, 2) * side, (uniform(2, count).T + 0.1) * side / 8
    return np.hstack([centres - halves, centres + halves]).clip(0, side)


def conv(shape: Sequence[int], outputs: int, size: int, group: int = 1, dilation: int = 1) -> OneLayer:
    rank = len(shape) - 2
    taps, pads = weights(outputs, shape[1] // group, *[size] * rank), [size // 2 * dilation] * 2 * rank
    return onnx_layer("Conv", x(*shape), taps, normal(outputs), group=group, dilations=[dilation] * rank, pads=pads)


def deconv(
    shape: Sequence[int], outputs: int, size: int, stride: int, group: int = 1, *, fed: bool = False
) -> OneLayer:
    rank = len(shape) - 2
    taps, pads = weights(shape[1], outputs // group, *[size] * rank), [(size - stride + 1) // 2] * 2 * rank
    operands = x(*shape), Fed(taps) if fed else taps, normal(outputs)
    return onnx_layer("ConvTranspose", *operands, group=group, strides=[stride] * rank, pads=pads)


def pool(op: str, shape: Sequence[int], size: int, stride: int, **more: object) -> OneLayer:
    rank = len(shape) - 2
    window = {"kernel_shape": [size] * rank, "strides": [stride] * rank, "pads": [(size - 1) // 2] * 2 * rank}
    return onnx_layer(op, x(*shape), **window, **more)


def recurrent(op: str, steps: int, batch: int, size: int, directions: int = 1, **more: object) -> OneLayer:
    rows = {"LSTM": 4, "GRU": 3}[op] * size
    matrices = (normal(directions, rows, size, seed=seed) / np.float32(math.sqrt(size)) for seed in (1, 2))
    direction = "forward" if directions == 1 else "bidirectional"
    operands = x(steps, batch, size), *matrices, normal(directions, 2 * rows)
    return onnx_layer(op, *operands, hidden_size=size, direction=direction, **more)


def resize(shape: Sequence[int], scale: float, mode: str, **more: object) -> OneLayer:
    return onnx_layer("Resize", x(*shape), None, np.float32([1, 1, scale, scale]), mode=mode, **more)


def grid_sample(shape: Sequence[int], mode: str) -> OneLayer:
    return onnx_layer("GridSample", x(*shape), Fed(uniform(shape[0], *shape[2:], 2) * 2 - 1), mode=mode)


def roi_align(samples: int) -> OneLayer:
    operands = x(1, 256, 50, 50), Fed(boxes(100, 50)), Fed(np.zeros(100, np.int64))
    return onnx_layer("RoiAlign", *operands, output_height=7, output_width=7, sampling_ratio=samples)


def top_k(shape: Sequence[int], count: int, axis: int = -1) -> OneLayer:
    return onnx_layer("TopK", x(*shape), [count], outputs=2, axis=axis)


def suppress(count: int, classes: int, least_score: float) -> OneLayer:
    operands = Fed(boxes(count)[None]), Fed(uniform(1, classes, count) ** 8), [100]
    return onnx_layer("NonMaxSuppression", *operands, np.float32([0.5]), np.float32([least_score]))


def tflite_suppress(*sigma: float) -> OneLayer:
    operands = Fed(boxes(8400)), Fed(uniform(8400) ** 8), 100, *map(np.float32, (0.5, 0.05, *sigma))
    results = [np.int32, *[np.float32] * len(sigma), np.int32]
    return tflite_layer(f"NON_MAX_SUPPRESSION_V{4 + len(sigma)}", *operands, results=results)


def tflite_conv(op: str, table: str, taps: np.ndarray, **more: int) -> OneLayer:
    return tflite_layer(op, x(*NHWC), taps, normal(64), table=table, stride_w=1, stride_h=1, **more)


def tflite_deconv(outputs: int, size: int) -> OneLayer:
    operands = [1, 112, 112, outputs], weights(outputs, size, size, 64), x(*NHWC)
    return tflite_layer("TRANSPOSE_CONV", *operands, table="TransposeConv", stride_w=2, stride_h=2)


def tflite_pool(op: str) -> OneLayer:
    return tflite_layer(op, x(*NHWC), table="Pool2D", stride_w=2, stride_h=2, filter_width=3, filter_height=3)


FAMILIES: dict[str, dict[str, Callable[[], OneLayer]]] = {
    "Elementwise functions": {
        **{op: lambda op=op: onnx_layer(op, x(*NCHW)) for op in ("Sin", "Cos", "Softplus", "Erf", "Mish", "Atan")},
        **{op: lambda op=op: onnx_layer(op, Fed(uniform(*NCHW))) for op in ("Tan", "Asin", "Sinh", "Atanh", "Round")},
        "Mod": lambda: onnx_layer("Mod", picks(10**6, *NCHW), 80),
        "Log": lambda: onnx_layer("Log", Fed(uniform(*NCHW) + 0.1)),
        "Pow": lambda: onnx_layer("Pow", Fed(uniform(*NCHW)), np.float32(0.3)),
        "Cast to int32": lambda: onnx_layer("Cast", x(*NCHW), to=6),
        "Where": lambda: onnx_layer("Where", Fed(normal(*NCHW) > 0), x(*NCHW), x(*NCHW, seed=1)),
        "LOG": lambda: tflite_layer("LOG", Fed(uniform(*NHWC) + 0.1)),
        "SIN": lambda: tflite_layer("SIN", x(*NHWC)),
    },
    "Grouped and dilated convolutions": {
        "32 groups of 4": lambda: conv((1, 128, 56, 56), 128, 3, 32),
        "32 groups of 16": lambda: conv((1, 512, 14, 14), 512, 3, 32),
        "3 groups, 1x1": lambda: conv((1, 240, 28, 28), 240, 1, 3),
        "depthwise, 2 outputs each": lambda: conv(NCHW, 128, 3, 64),
        "depthwise 7x7": lambda: conv((1, 96, 56, 56), 96, 7, 96),
        "depthwise, fed weights": lambda: onnx_layer("Conv", x(1, 256, 29, 29), x(256, 1, 5, 5), group=256),
        "a blur of one channel": lambda: conv((1, 1, 480, 640), 1, 5),
        "dilated by 6": lambda: conv((1, 128, 33, 33), 128, 3, dilation=6),
        "CONV_2D, 8 groups": lambda: tflite_conv("CONV_2D", "Conv2D", weights(64, 3, 3, 8)),
        "CONV_2D, dilated by 2": lambda: tflite_conv(
            "CONV_2D", "Conv2D", weights(64, 3, 3, 64), dilation_w_factor=2, dilation_h_factor=2
        ),
    },
    "1-D and 3-D convolutions": {
        "1-D, 7 taps": lambda: conv((1, 128, 1000), 128, 7),
        "1-D, one input": lambda: conv((1, 1, 16000), 64, 11),
        "1-D, one output": lambda: conv((1, 32, 16000), 1, 7),
        "1-D, depthwise": lambda: conv((1, 256, 500), 256, 31, 256),
        "3-D": lambda: conv((1, 32, 8, 28, 28), 32, 3),
        "3-D, depthwise": lambda: conv((1, 48, 8, 28, 28), 48, 3, 48),
        "CONV_3D": lambda: tflite_layer(
            "CONV_3D", x(1, 8, 28, 28, 16), weights(3, 3, 3, 16, 32), table="Conv3D", stride_d=1, stride_w=1, stride_h=1
        ),
    },
    "Transposed convolutions": {
        "2x2 by 2": lambda: deconv((1, 128, 28, 28), 64, 2, 2),
        "3x3 by 2": lambda: deconv((1, 128, 28, 28), 64, 3, 2),
        "4x4 by 2": lambda: deconv((1, 128, 28, 28), 64, 4, 2),
        "4x4 by 2, 3 outputs": lambda: deconv(NCHW, 3, 4, 2),
        "4x4 by 2, small picture": lambda: deconv((1, 512, 4, 4), 256, 4, 2),
        "4x4 by 2, depthwise": lambda: deconv(NCHW, 64, 4, 2, 64),
        "4x4 by 2, fed weights": lambda: deconv((1, 128, 28, 28), 64, 4, 2, fed=True),
        "3x3 by 2, fed weights": lambda: deconv((1, 256, 16, 16), 256, 3, 2, fed=True),
        "16x16 by 8": lambda: deconv((1, 21, 28, 28), 21, 16, 8),
        "1-D, 16 by 8": lambda: deconv((1, 256, 200), 128, 16, 8),
        "1-D, 1024 by 256, 1 output": lambda: deconv((1, 514, 100), 1, 1024, 256),
        "3-D, 3 by 2": lambda: deconv((1, 32, 8, 16, 16), 16, 3, 2),
        "TRANSPOSE_CONV, 3x3 by 2": lambda: tflite_deconv(32, 3),
        "TRANSPOSE_CONV, 1 output": lambda: tflite_deconv(1, 4),
    },
    "Pools": {
        "max 3x3 by 2": lambda: pool("MaxPool", (1, 64, 112, 112), 3, 2),
        "max 2x2 by 2": lambda: pool("MaxPool", NCHW, 2, 2),
        "max 13x13": lambda: pool("MaxPool", (1, 256, 20, 20), 13, 1),
        "max 3x3, one channel": lambda: pool("MaxPool", (1, 1, 480, 640), 3, 1),
        "max with indices": lambda: pool("MaxPool", NCHW, 2, 2, outputs=2),
        "average 3x3": lambda: pool("AveragePool", NCHW, 3, 1),
        "max 3-D": lambda: pool("MaxPool", (1, 32, 8, 28, 28), 2, 2),
        "global average": lambda: onnx_layer("GlobalAveragePool", x(1, 2048, 7, 7)),
        "MAX_POOL_2D": lambda: tflite_pool("MAX_POOL_2D"),
        "AVERAGE_POOL_2D": lambda: tflite_pool("AVERAGE_POOL_2D"),
    },
    "Recurrent layers": {
        "LSTM, 32 steps of 256": lambda: recurrent("LSTM", 32, 1, 256),
        "LSTM, 200 steps of 256": lambda: recurrent("LSTM", 200, 1, 256),
        "LSTM, 500 steps of 64, both ways": lambda: recurrent("LSTM", 500, 1, 64, 2),
        "LSTM, 100 steps of 128, batch 16": lambda: recurrent("LSTM", 100, 16, 128),
        "GRU, 200 steps of 128": lambda: recurrent("GRU", 200, 1, 128, linear_before_reset=1),
        "GRU, 50 steps of 256, batch 8": lambda: recurrent("GRU", 50, 8, 256),
    },
    "Resizing": {
        **{f"{mode}, twice": lambda mode=mode: resize(NCHW, 2, mode) for mode in ("nearest", "linear", "cubic")},
        **{f"{mode}, a photo": lambda mode=mode: resize((1, 3, 480, 640), 0.6, mode) for mode in ("linear", "cubic")},
        "linear, antialiased": lambda: resize((1, 3, 480, 640), 0.4, "linear", antialias=1),
        "RESIZE_BILINEAR": lambda: tflite_layer("RESIZE_BILINEAR", x(*NHWC), [112, 112], table="ResizeBilinear"),
        "RESIZE_BILINEAR, a photo": lambda: tflite_layer(
            "RESIZE_BILINEAR", x(1, 480, 640, 3), [224, 224], table="ResizeBilinear"
        ),
        "RESIZE_NEAREST_NEIGHBOR": lambda: tflite_layer(
            "RESIZE_NEAREST_NEIGHBOR", x(*NHWC), [112, 112], table="ResizeNearestNeighbor"
        ),
    },
    "Grid sampling and RoiAlign": {
        **{mode: lambda mode=mode: grid_sample(NCHW, mode) for mode in ("nearest", "linear", "cubic")},
        "linear, a photo": lambda: grid_sample((1, 3, 256, 256), "linear"),
        "RoiAlign, 2 samples": lambda: roi_align(2),
        "RoiAlign, adaptive": lambda: roi_align(0),
    },
    "Gathers": {
        "embeddings": lambda: onnx_layer("Gather", normal(8000, 384), picks(8000, 512)),
        "rows of 4": lambda: onnx_layer("Gather", x(25200, 4), picks(25200, 20000)),
        "rows of 3": lambda: onnx_layer("Gather", x(50000, 3), picks(50000, 50000)),
        "columns": lambda: onnx_layer("Gather", x(512, 512), picks(512, 256), axis=1),
        "GatherElements": lambda: onnx_layer("GatherElements", x(512, 512), picks(512, 512, 256), axis=1),
        "GatherND, rows of 8": lambda: onnx_layer("GatherND", x(128, 128, 8), picks(128, 20000, 2)),
        "GATHER, rows of 4": lambda: tflite_layer("GATHER", x(25200, 4), picks(25200, 20000, dtype=np.int32)),
        "NonZero": lambda: onnx_layer("NonZero", Fed(normal(512, 512) > 1)),
        "Compress": lambda: onnx_layer("Compress", x(25200, 6), Fed(normal(25200) > 1), axis=0),
        "OneHot": lambda: onnx_layer("OneHot", picks(1000, 256), 1000, np.float32([0, 1])),
    },
    "Scatters": {
        "ScatterND, rows of 64": lambda: onnx_layer("ScatterND", x(8000, 64), distinct(8000, 4000, 1), x(4000, 64)),
        "ScatterND, elements": lambda: onnx_layer("ScatterND", x(200000), distinct(200000, 50000, 1), x(50000)),
        "ScatterND, adding rows": lambda: onnx_layer(
            "ScatterND", x(2000, 64), picks(2000, 10000, 1), x(10000, 64), reduction="add"
        ),
        "ScatterElements": lambda: onnx_layer(
            "ScatterElements", x(512, 512), Fed(np.argsort(normal(512, 512))[:, :128].copy()), x(512, 128), axis=1
        ),
        "ScatterElements, adding down columns": lambda: onnx_layer(
            "ScatterElements", x(2000, 64), picks(2000, 5000, 64), x(5000, 64), reduction="add"
        ),
        "SCATTER_ND": lambda: tflite_layer(
            "SCATTER_ND", picks(2000, 10000, 1, dtype=np.int32), x(10000, 64), [2000, 64]
        ),
        "UNSORTED_SEGMENT_MAX": lambda: tflite_layer(
            "UNSORTED_SEGMENT_MAX", x(10000, 64), picks(200, 10000, dtype=np.int32), 200
        ),
    },
    "Running totals": {
        "along rows": lambda: onnx_layer("CumSum", x(512, 512), 1),
        "down columns": lambda: onnx_layer("CumSum", x(512, 512), 0),
        "down short columns": lambda: onnx_layer("CumSum", x(*NCHW), 1),
        "one long row": lambda: onnx_layer("CumSum", Fed(uniform(200000)), 0),
        "int64, exclusive": lambda: onnx_layer("CumSum", picks(2, 64, 2048), 1, exclusive=1),
        "CUMSUM, down columns": lambda: tflite_layer("CUMSUM", x(512, 512), 0, table="Cumsum"),
    },
    "Transposes": {
        "a matrix": lambda: onnx_layer("Transpose", x(1024, 1024)),
        "channels last": lambda: onnx_layer("Transpose", x(*NCHW), perm=[0, 2, 3, 1]),
        "channels first": lambda: onnx_layer("Transpose", x(*NHWC), perm=[0, 3, 1, 2]),
        "a photo": lambda: onnx_layer("Transpose", x(1, 480, 640, 3), perm=[0, 3, 1, 2]),
        "bytes": lambda: onnx_layer("Transpose", picks(256, 1, 128, 56, 56, dtype=np.uint8), perm=[0, 2, 3, 1]),
        "heads": lambda: onnx_layer("Transpose", x(1, 384, 12, 64), perm=[0, 2, 1, 3]),
        "DepthToSpace": lambda: onnx_layer("DepthToSpace", x(*NCHW), blocksize=2, mode="CRD"),
        "SpaceToDepth": lambda: onnx_layer("SpaceToDepth", x(*NCHW), blocksize=2),
        "TRANSPOSE, a matrix": lambda: tflite_layer("TRANSPOSE", x(1024, 1024), [1, 0]),
        "TRANSPOSE, channels first": lambda: tflite_layer("TRANSPOSE", x(*NHWC), [0, 3, 1, 2]),
    },
    "Padding, tiling and joining": {
        **{
            f"Pad, {mode}": lambda mode=mode: onnx_layer("Pad", x(*NCHW), [0, 0, 3, 3] * 2, mode=mode)
            for mode in ("constant", "reflect", "edge")
        },
        "Tile": lambda: onnx_layer("Tile", x(64, 28, 28), [2, 2, 2]),
        "Concat of short rows": lambda: onnx_layer("Concat", x(25200, 4), x(25200, 1), x(25200, 2), axis=1),
        "Trilu": lambda: onnx_layer("Trilu", x(512, 512)),
        "PAD": lambda: tflite_layer("PAD", x(*NHWC), [[0, 0], [3, 3], [3, 3], [0, 0]]),
        "MIRROR_PAD": lambda: tflite_layer("MIRROR_PAD", x(*NHWC), [[0, 0], [3, 3], [3, 3], [0, 0]], table="MirrorPad"),
        "TILE": lambda: tflite_layer("TILE", x(28, 28, 64), [2, 2, 2]),
    },
    "Reductions": {
        **{
            f"{op}, axis {axis}": lambda op=op, axis=axis: onnx_layer(op, x(64, 80, 96), [axis])
            for op in ("ReduceSum", "ReduceMax")
            for axis in range(3)
        },
        "ReduceSum, rows of 4": lambda: onnx_layer("ReduceSum", x(100000, 4), [1]),
        "ReduceSum, 3 columns": lambda: onnx_layer("ReduceSum", x(100000, 3), [0]),
        "ReduceMean, all": lambda: onnx_layer("ReduceMean", Fed(uniform(*TOKENS))),
        "ReduceLogSumExp": lambda: onnx_layer("ReduceLogSumExp", x(*TOKENS), [2]),
        "MEAN, over pixels": lambda: tflite_layer("MEAN", x(*NHWC), [1, 2], table="Reducer"),
        "REDUCE_MAX, over channels": lambda: tflite_layer("REDUCE_MAX", x(*NHWC), [3], table="Reducer"),
    },
    "Arg-max": {
        "a vocabulary": lambda: onnx_layer("ArgMax", x(8, 50257), axis=1),
        "21 planes": lambda: onnx_layer("ArgMax", x(1, 21, 128, 128), axis=1),
        "rows of 80": lambda: onnx_layer("ArgMax", x(8400, 80), axis=1),
        "ARG_MAX, rows of 21": lambda: tflite_layer(
            "ARG_MAX", x(1, 128, 128, 21), 3, results=[np.int32], table="ArgMax", output_type=2
        ),
    },
    "Softmax": {
        "attention": lambda: onnx_layer("Softmax", x(12, 197, 197)),
        "21 planes": lambda: onnx_layer("Softmax", x(1, 21, 128, 128), axis=1),
        "rows of 2": lambda: onnx_layer("Softmax", x(16800, 2)),
        "LogSoftmax": lambda: onnx_layer("LogSoftmax", x(8, 50257)),
        "SOFTMAX, rows of 21": lambda: tflite_layer("SOFTMAX", x(1, 128, 128, 21), table="Softmax", beta=1.0),
    },
    "Norms": {
        "layer": lambda: onnx_layer("LayerNormalization", x(*TOKENS), normal(768), normal(768)),
        "instance": lambda: onnx_layer("InstanceNormalization", x(*NCHW), normal(64), normal(64)),
        "group": lambda: onnx_layer("GroupNormalization", x(*NCHW), normal(64), normal(64), num_groups=8),
        "batch": lambda: onnx_layer("BatchNormalization", x(*NCHW), *[normal(64)] * 3, uniform(64) + 0.5),
        "local response": lambda: onnx_layer("LRN", x(*NCHW), size=5),
        "L2, over planes": lambda: onnx_layer("LpNormalization", x(*NCHW), axis=1),
        "L2_NORMALIZATION": lambda: tflite_layer("L2_NORMALIZATION", x(*NHWC), table="L2Norm"),
    },
    "Einsum": {
        equation: lambda equation=equation, a=a, b=b: onnx_layer("Einsum", x(*a), x(*b, seed=1), equation=equation)
        for equation, a, b in [
            ("bqhd,bkhd->bhqk", (1, 197, 12, 64), (1, 197, 12, 64)),
            ("bqc,bchw->bqhw", (1, 100, 256), (1, 256, 32, 32)),
            ("bhwc,hkc->bhwk", (12, 14, 14, 64), (14, 14, 64)),
            ("bd,bd->b", (4096, 128), (4096, 128)),
            ("i,j->ij", (2048,), (64,)),
        ]
    },
    "TopK and sorting": {
        "300 of 672,000": lambda: top_k((1, 672000), 300),
        "50 of a vocabulary": lambda: top_k((1, 50257), 50),
        "2 of each 8": lambda: top_k((4096, 8), 2),
        "1 of each 80": lambda: top_k((8400, 80), 1),
        "20 of each 1,024": lambda: top_k((256, 1024), 20),
        "5 down columns": lambda: top_k((256, 1024), 5, 0),
        "a whole sort": lambda: top_k((1, 25200), 25200),
        "TOPK_V2": lambda: tflite_layer("TOPK_V2", x(1, 672000), 300, results=[np.float32, np.int32]),
    },
    "Box suppression": {
        "one class": lambda: suppress(8400, 1, 0.05),
        "one class, no threshold": lambda: suppress(25200, 1, 0),
        "80 classes": lambda: suppress(8400, 80, 0.9),
        "NON_MAX_SUPPRESSION_V4": tflite_suppress,
        "NON_MAX_SUPPRESSION_V5, soft": lambda: tflite_suppress(0.5),
    },
    "Fourier transforms": {
        "64 of 1,024 points": lambda: onnx_layer("DFT", x(64, 1024, 2)),
        "65,536 points": lambda: onnx_layer("DFT", x(1, 65536, 1), onesided=1),
        "32 of 521 points": lambda: onnx_layer("DFT", x(32, 521, 2)),
        "STFT of 512": lambda: onnx_layer("STFT", x(1, 48000, 1), 160, np.hanning(512).astype(np.float32)),
        "STFT of 400": lambda: onnx_layer("STFT", x(1, 16000, 1), 160, np.hanning(400).astype(np.float32)),
        "RFFT2D, 96 of 512 points": lambda: tflite_layer("RFFT2D", x(96, 1, 512), [1, 512], results=[np.complex64]),
        "RFFT2D, 256x256": lambda: tflite_layer("RFFT2D", x(256, 256), [256, 256], results=[np.complex64]),
    },
    RANDOM: {
        "RandomNormalLike": lambda: onnx_layer("RandomNormalLike", x(*NCHW)),
        "RandomUniformLike": lambda: onnx_layer("RandomUniformLike", x(*NCHW)),
        "RANDOM_STANDARD_NORMAL": lambda: tflite_layer("RANDOM_STANDARD_NORMAL", NHWC, table="Random", seed=1),
        "RANDOM_UNIFORM": lambda: tflite_layer("RANDOM_UNIFORM", NHWC, table="Random", seed=1),
        "MULTINOMIAL": lambda: tflite_layer("MULTINOMIAL", x(8, 1000), 100, results=[np.int64], table="Random", seed=1),
    },
}
