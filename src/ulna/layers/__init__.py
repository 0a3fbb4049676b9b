"""Named layers, built from primitives. Importers and passes make nodes only through these functions.

A layer function checks what it is given, and raises `ModelError` for nonsense or `UnsupportedError` for a limit of
Ulna's. It runs inside a `builder.Builder`. Layers compute on real numbers: a quantized layer is
`quantize(layer(dequantize(x)))`, which `passes.quantization` turns into integer arithmetic.
"""
