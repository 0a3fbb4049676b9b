"""The templates for `ops.Attention`. They read keys and values where they lie, and only those that a query may see.

Many queries go in the lanes of vectors (`bands`). A few, as in decoding, leave the lanes to the features, and share
out the keys among the threads instead (`splits`).
"""
