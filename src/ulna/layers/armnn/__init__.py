"""Layers that follow Arm NN's own rules, for `ulna.Network`."""
