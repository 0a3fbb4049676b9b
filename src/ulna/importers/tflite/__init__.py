"""The TFLite importer.

`schema` and `options` declare the tables of the FlatBuffer. `walk` hands each operator, as an `Operation`,
to its function in `lowerings`, and keeps the results in `tensors`. `subgraphs` knows which subgraph calls which, and
`variables` holds what outlives a run.
"""
