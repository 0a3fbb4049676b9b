"""The template for `ops.PackedMatMul`. It reads weights as `ir.packing` lays them out, and unpacks them in registers.

So a table of embeddings that is tied to a product needs no copy of its own.
"""
