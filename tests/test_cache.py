import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import ulna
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
        lambda path: path.write_bytes(b"O" + path.read_bytes()[1:]),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: path.chmod(0o666),
    ],
    ids=["emptied", "cut short", "checksum changed", "content changed", "zeroed", "writable by others"],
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


def test_a_folder_that_others_can_write_is_not_trusted(folder):
    cache.write("code", "key", b"old")
    (folder / "code").chmod(0o777)
    assert cache.read("code", "key") is None


def test_the_least_recently_used_go_first_and_other_files_never(folder, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_MB", "1")
    for used, key in enumerate("abc", 1):
        cache.write("code", key, bytes(280_000))
        os.utime(cache._path("code", key), (used, used))
    foreign = folder / "code" / ("0" * 64)
    foreign.write_bytes(bytes(2_000_000))
    os.utime(foreign, (0, 0))
    cache.read("code", "a")
    cache.write("other", "d", bytes(280_000))
    assert [key for key in "abc" if cache.read("code", key)] == ["a", "c"]
    assert cache.read("other", "d")
    assert foreign.exists()


def test_many_small_entries_stay_within_the_cap(folder, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_MB", "1")
    for number in range(80):
        cache.write("code", str(number), bytes(30_000))
        assert sum(path.stat().st_size for path in folder.glob("*/*")) <= 10**6
    assert len(list(folder.glob("*/*"))) >= 25


def test_an_entry_larger_than_the_cap_displaces_nothing(monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_MB", "1")
    cache.write("code", "small", b"kept")
    cache.write("code", "large", bytes(10**6))
    assert (cache.read("code", "small"), cache.read("code", "large")) == (b"kept", None)


def test_a_cap_of_zero_turns_the_cache_off(folder, monkeypatch):
    cache.write("code", "key", b"old")
    monkeypatch.setenv("ULNA_CACHE_MB", "0")
    assert [cache.fetch("code", key, lambda: b"new") for key in ("key", "other")] == [b"new", b"new"]
    assert len(list(folder.glob("*/*"))) == 1


@pytest.mark.parametrize("cap", ["-1", "1.5", "2GB"])
def test_a_senseless_cap_is_an_error(monkeypatch, cap):
    monkeypatch.setenv("ULNA_CACHE_MB", cap)
    with pytest.raises(ulna.Error, match="whole number of megabytes"):
        cache.read("code", "key")


def test_a_mapped_entry_outlives_its_file():
    cache.write("code", "key", b"old" * 5000, memoryview(b"er"))
    content = cache.mapped("code", "key")
    cache.write("code", "key", b"new")
    cache._path("code", "key").unlink()
    assert content == b"old" * 5000 + b"er"


def test_a_full_disk_leaves_the_old_entry_and_no_draft(folder, monkeypatch):
    def fail(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    cache.write("code", "key", b"old")
    monkeypatch.setattr(os, "replace", fail)
    cache.write("code", "key", b"new")
    assert cache.read("code", "key") == b"old"
    assert len(list(folder.glob("*/*"))) == 1


def test_what_a_killed_writer_left_is_cleared_once_it_is_old(folder):
    (folder / "code").mkdir(parents=True)
    old, recent = folder / "code/old.ulna-draft", folder / "code/recent.ulna-draft"
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    cache.write("other", "key", b"content")
    assert (old.exists(), recent.exists()) == (False, True)


def test_a_reader_sees_all_of_one_writers_entry():
    def write_and_read(number):
        cache.write("code", "key", bytes([number]) * 300_000)
        return cache.read("code", "key")

    with ThreadPoolExecutor(4) as pool:
        assert all(content == content[:1] * 300_000 for content in pool.map(write_and_read, range(40)))
