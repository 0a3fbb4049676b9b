import math
import os

import pytest

from ulna.backends.topology import cpu_quota, cpus_for_worker, default_threads, fast_cores, usable_cpus


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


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


@pytest.mark.parametrize(
    ("files", "membership", "expected"),
    [
        ({}, "", math.inf),
        ({"cpu.max": "max 100000"}, "0::/", math.inf),
        ({"cpu.max": "250000 100000"}, "0::/", 2.5),
        ({"a/cpu.max": "100000 100000", "a/b/cpu.max": "400000 100000", "c/cpu.max": "1 2"}, "0::/a/b", 1),
        ({"cpu/cpu.cfs_quota_us": 300000, "cpu/cpu.cfs_period_us": 100000}, "3:cpu,cpuacct:/", 3),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, "3:cpu,cpuacct:/", math.inf),
    ],
    ids=["no cgroups", "no limit", "version 2", "tighter parent", "version 1", "version 1 without limit"],
)
def test_the_tightest_quota_counts(tmp_path, files, membership, expected):
    assert cpu_quota(lay_out(tmp_path, files), membership) == expected


def test_the_default_suits_this_machine():
    assert 1 <= default_threads() <= usable_cpus() <= os.cpu_count()
