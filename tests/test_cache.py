import pytest

from ulna import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_made_once_for_its_kind_and_key(folder):
    assert cache.fetch("code", "key", lambda: b"first") == b"first"
    assert cache.fetch("code", "key", lambda: b"second") == b"first"
    assert (cache.read("code", "other"), cache.read("tuning", "key")) == (None, None)
    assert len(list((folder / "code").iterdir())) == 1
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"),
        lambda path: path.chmod(0o666),
    ],
    ids=["emptied", "cut short", "changed", "writable by others"],
)
def test_a_doubtful_entry_is_made_again(folder, spoil):
    cache.write("code", "key", b"old")
    spoil(next((folder / "code").iterdir()))
    assert cache.fetch("code", "key", lambda: b"new") == b"new"
    assert cache.read("code", "key") == b"new"


def test_an_entry_under_the_wrong_name_is_not_trusted(folder):
    cache.write("code", "a", b"for a")
    cache.write("code", "b", b"for b")
    first, second = (folder / "code").iterdir()
    first.write_bytes(second.read_bytes())
    assert [cache.read("code", "a"), cache.read("code", "b")] in ([b"for a", None], [None, b"for b"])


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("a file is in the way")
    assert [cache.fetch("code", "key", lambda made=made: made) for made in (b"1", b"2")] == [b"1", b"2"]


def test_the_default_folder_is_in_the_users_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("ULNA_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == tmp_path / "ulna"
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache.folder() == tmp_path / ".cache/ulna"
