"""A function for each ONNX operator, by family. It reads a `Layer`, and calls the functions of `ulna.layers`."""
