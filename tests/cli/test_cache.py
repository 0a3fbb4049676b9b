import json
import os
from pathlib import Path

import pytest

from ulna import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """It is also the current folder, with the user's models in it."""
    monkeypatch.setenv("ULNA_CACHE_DIR", str(tmp_path))
    cache.write("cpu", "a", bytes(999_996))
    cache.write("cpu", "b", bytes(499_996))
    cache.write("tuning", "device", json.dumps({"a": "A", "b": "B"}).encode())
    cache.write("tuning", "another", b"[1")
    return tmp_path


def test_it_counts_each_kind_and_the_winners(command, folder):
    figures = command("cache --json").json
    kinds = {each["kind"]: (each["entries"], each["bytes"]) for each in figures.pop("kinds")}
    assert kinds == dict.fromkeys(cache.KINDS, (0, 0)) | {"cpu": (2, 1_500_000), "tuning": (2, 30)}
    assert figures == {
        "folder": str(folder),
        "bytes": 1_500_030,
        "capacity_bytes": cache.capacity(),
        "obstacle": None,
        "winners": 2,
    }
    lines = [" ".join(line.split()) for line in command("cache").text.splitlines()]
    assert {
        f"size 1.50 MB of {cache.capacity() // 10**6} MB",
        "tuned layers 2",
        "cpu 2 1.50 MB CpuAcc's kernels",
    } <= set(lines)


def test_looking_is_not_a_use(command):
    os.utime(cache._path("tuning", "device"), (0, 0))
    assert command("cache --json").json["winners"] == 2
    assert cache._path("tuning", "device").stat().st_mtime == 0


@pytest.mark.parametrize("megabytes", ["5", "0"])
def test_clearing_leaves_the_users_files(command, folder, monkeypatch, megabytes):
    monkeypatch.setenv("ULNA_CACHE_MB", megabytes)
    theirs = {path for path in folder.iterdir() if path.is_file()}
    figures = command("cache --clear --json").json
    assert (figures["cleared"], figures["bytes"]) == ({"files": 4, "bytes": 1_500_030}, 0)
    assert {path for path in folder.rglob("*") if path.is_file()} == theirs != set()


def test_a_cache_that_was_never_made_is_empty_and_stays_unmade(command, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_DIR", "absent\x1b[2J")
    text = command("cache --clear").text
    assert "absent\\x1b[2J" in text
    assert "files deleted  0" in text
    assert not Path("absent\x1b[2J").exists()


def test_an_untrusted_folder_is_named(command, folder):
    (folder / "cpu").chmod(0o777)
    assert f"{folder}/cpu can be written by other users" in command("cache").text


def test_what_cannot_be_deleted_is_an_error(command, monkeypatch):
    def refuse(path, missing_ok):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(Path, "unlink", refuse)
    assert "cannot delete 4 of the cache's 4 files" in command("cache --clear").complaint


def test_a_senseless_cap_is_refused_before_anything_is_deleted(command, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_MB", "2GB")
    assert "ULNA_CACHE_MB" in command("cache --clear").complaint
    assert len(list(cache.files())) == 4
