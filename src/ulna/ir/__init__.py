"""The graph that every model becomes: tensor types, primitives, nodes, and their verifier and printer."""
