import os

import pytest

from tests.support.onnx_cases import cases
from tests.support.system import lay_out
from ulna.native.topology import Caches, caches, cpus_for_worker, default_threads, fast_cores, usable_cpus


def each_cpu(name, *values):
    return {f"cpu{cpu}/{name}": value for cpu, value in enumerate(values)}


@pytest.mark.parametrize(
    ("files", "allowed", "expected"),
    [
        ({}, range(3), 3),
        (each_cpu("topology/thread_siblings_list", "0,2", "1,3", "0,2", "1,3"), range(4), 2),
        (each_cpu("topology/thread_siblings_list", "0,2", "1,3", "0,2", "1,3"), [0, 2], 1),
        (each_cpu("cpu_capacity", 414, 414, 414, 1024), range(4), 1),
        (each_cpu("cpu_capacity", 414, 414, 414, 1024), range(3), 3),
        (each_cpu("cpufreq/cpuinfo_max_freq", 5000000, 4800000, 3000000), range(3), 2),
    ],
    ids=["nothing known", "siblings", "one core allowed", "big and little", "only little", "by frequency"],
)
def test_only_fast_physical_cores_count(tmp_path, files, allowed, expected):
    assert len(fast_cores(allowed, lay_out(tmp_path, files))) == expected


def chip(name, *kinds):
    """Each kind is a number of cores and their rating."""
    return each_cpu(name, *(rating for count, rating in kinds for _ in range(count)))


CAPACITY, FREQUENCY = "cpu_capacity", "cpufreq/cpuinfo_max_freq"


@cases(
    {
        "1 + 4 + 3": (chip(CAPACITY, (3, 280), (4, 790), (1, 1024)), range(8), range(3, 8)),
        "1 + 4 + 3, with two kinds of big core": (
            chip(CAPACITY, (3, 266), (2, 750), (2, 811), (1, 1024)),
            range(8),
            range(3, 8),
        ),
        "1 + 3 + 4": (chip(CAPACITY, (4, 325), (3, 700), (1, 1024)), range(8), range(4, 8)),
        "2 + 2 + 4": (chip(CAPACITY, (4, 160), (2, 498), (2, 1024)), range(8), range(4, 8)),
        "2 + 2 + 4, without the little ones": (
            chip(CAPACITY, (4, 160), (2, 498), (2, 1024)),
            range(4, 8),
            range(4, 8),
        ),
        "2 + 2 + 4, without the prime ones": (chip(CAPACITY, (4, 160), (2, 498), (2, 1024)), range(6), range(4, 6)),
        "2 + 6, with no little ones": (chip(CAPACITY, (6, 765), (2, 1024)), range(8), range(8)),
        "4 + 4": (chip(CAPACITY, (4, 592), (4, 1024)), range(8), range(4, 8)),
        "1 + 4 + 3 by frequency": (chip(FREQUENCY, (3, 2000), (4, 2600), (1, 3360)), range(8), range(3, 8)),
        "favoured cores": (chip(FREQUENCY, (6, 4400), (2, 5000)), range(8), range(8)),
        "P and E": (chip(FREQUENCY, (2, 5200), (6, 5000), (8, 3900)), range(16), range(8)),
        "P and E of equal capacity": (
            chip(CAPACITY, (8, 1024)) | chip(FREQUENCY, (4, 5000), (4, 3600)),
            range(8),
            range(4),
        ),
        "P, E and low-power E": (chip(FREQUENCY, (6, 4800), (8, 3800), (2, 2500)), range(16), range(14)),
    }
)
def test_only_the_slowest_kind_of_core_can_be_little(tmp_path, row):
    files, allowed, fast = row
    assert fast_cores(allowed, lay_out(tmp_path, files)) == [{cpu} for cpu in fast]


BIG_AND_LITTLE = each_cpu("cpu_capacity", 414, 414, 1024, 1024, 1000)
WITH_SIBLINGS = {
    **each_cpu("cpufreq/cpuinfo_max_freq", *[5000000] * 4, 3000000),
    **each_cpu("topology/thread_siblings_list", "0-1", "0-1", "2-3", "2-3", "4"),
}


@pytest.mark.parametrize(
    ("files", "allowed", "worker", "expected"),
    [
        (BIG_AND_LITTLE, {0, 1, 2, 3, 4}, 2, {2, 3, 4}),
        (BIG_AND_LITTLE, {0, 1, 2, 3, 4}, 3, {0, 1, 2, 3, 4}),
        (BIG_AND_LITTLE, {0, 2, 4}, 1, {2, 4}),
        (BIG_AND_LITTLE, {0, 1, 2}, 1, {0, 1, 2}),
        (BIG_AND_LITTLE, {0, 1}, 1, {0, 1}),
        (WITH_SIBLINGS, {0, 1, 2, 3, 4}, 1, {0, 1, 2, 3}),
        (WITH_SIBLINGS, {0, 1, 2, 3, 4}, 2, {0, 1, 2, 3, 4}),
        ({}, {0, 1, 2}, 1, {0, 1, 2}),
    ],
    ids=[
        "fits",
        "one too many",
        "within the affinity",
        "the caller needs the only big one",
        "only little",
        "both siblings",
        "siblings are one core",
        "nothing known",
    ],
)
def test_a_worker_keeps_to_the_fast_cores_if_one_is_left_for_it(tmp_path, files, allowed, worker, expected):
    assert cpus_for_worker(worker, allowed, lay_out(tmp_path, files)) == expected


def test_the_default_suits_this_machine():
    assert 1 <= default_threads() <= usable_cpus() <= os.cpu_count()


def cache(number, level, size, kind="Unified", sharers="1"):
    fields = {"level": level, "size": size, "type": kind, "shared_cpu_map": sharers}
    return {f"cpu0/cache/index{number}/{name}": value for name, value in fields.items()}


@cases(
    {
        "its own": (cache(0, 1, "48K", "Data") | cache(1, 1, "32K", "Instruction") | cache(2, 2, "2048K"), (48, 2048)),
        "shared by four cores": (cache(0, 1, "32K", "Data") | cache(2, 2, "4096K", sharers="00,0f"), (32, 1024)),
        "shared by one core's threads": (
            cache(0, 1, "32K", "Data", "3") | cache(2, 2, "1024K", sharers="3") | {"cpu0/topology/thread_siblings": 3},
            (32, 1024),
        ),
        "extreme": (cache(0, 1, "128K", "Data") | cache(2, 2, "64K"), (64, 256)),
    }
)
def test_a_core_counts_its_share_of_each_cache(row, tmp_path, monkeypatch):
    files, (first, second) = row
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    assert caches(lay_out(tmp_path, files)) == Caches(first << 10, second << 10)
