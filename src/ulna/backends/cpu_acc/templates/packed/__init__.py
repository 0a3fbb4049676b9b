"""The templates for matrix products whose weights are packed as `ir.packing` describes."""
