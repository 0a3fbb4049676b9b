"""Helpers that tests share: building small models in memory, running the peers, and comparing."""
