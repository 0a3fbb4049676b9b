import itertools
import sys
import types

import pytest


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    """Leaves the record that pip would, for a package with these backends."""

    def lay_out(package, **targets):
        folder = tmp_path / package
        record = folder / f"{package}-1.0.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        lines = (f"{name} = {target}" for name, target in targets.items())
        (record / "entry_points.txt").write_text("\n".join(["[ulna.backends]", *lines]))
        monkeypatch.syspath_prepend(folder)

    return lay_out


@pytest.fixture
def install(lay_out, monkeypatch):
    """Installs a class as a backend, in a package of its own."""
    packages = (f"vendor{number}" for number in itertools.count())

    def install(factory, name="Npu"):
        module = types.ModuleType(next(packages))
        module.Backend = factory
        monkeypatch.setitem(sys.modules, module.__name__, module)
        lay_out(module.__name__, **{name: f"{module.__name__}:Backend"})

    return install
