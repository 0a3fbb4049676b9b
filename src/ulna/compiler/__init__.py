"""From an imported graph to a compiled model: the passes, each node's backend, fusion and the arena."""
