"""Stand-ins for other engines' Python packages: `pyarmnn`, `litert` and `onnxruntime`. They are public."""
