"""Whole models are left out of the cache, since a test that patches a template must see its model compiled."""

from ulna.compiled import store

_ENTRY_FOR = store.entry_for


def cache_models(monkeypatch, is_on=True):
    monkeypatch.setattr(store, "entry_for", _ENTRY_FOR if is_on else lambda *_: None)
