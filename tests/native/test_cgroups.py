import math

import pytest

from tests.support.onnx_cases import cases
from tests.support.system import lay_out
from ulna.native.cgroups import cpu_quota, memory_limit

UNIFIED = "30 24 0:26 / {root}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
SEPARATE = (
    "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "37 36 0:33 {top} {root}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "38 36 0:34 {top} {root}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "40 36 0:36 {top} {root}/memory rw - cgroup cgroup rw,memory"
)


def version_2(limits):
    """`limits` has a number of cores for each group, which also gets that many kilobytes. None is no limit."""
    files = {}
    for group, cores in limits.items():
        files[f"v2/{group}/memory.max"] = int(cores * 1000) if cores else "max"
        files[f"v2/{group}/cpu.max"] = f"{int(cores * 50_000) if cores else 'max'} 50000"
    return files


def version_1(limits):
    files = {}
    for group, cores in limits.items():
        files[f"memory/{group}/memory.limit_in_bytes"] = int(cores * 1000) if cores else 2**63 - 4096
        files[f"cpu,cpuacct/{group}/cpu.cfs_quota_us"] = int(cores * 50_000) if cores else -1
        files[f"cpu,cpuacct/{group}/cpu.cfs_period_us"] = 50_000
    return files


def in_version_1(path, top="/"):
    return f"4:memory:{path}\n3:cpuset:/other\n2:cpu,cpuacct:{path}\n0::/", SEPARATE.replace("{top}", top)


@cases(
    {
        "a container": ("0::/", UNIFIED, version_2({"": 2.5}), 2.5),
        "a unit": ("0::/a.slice/b.service", UNIFIED, version_2({"a.slice": None, "a.slice/b.service": 3}), 3),
        "a tighter slice": ("0::/a/b/c", UNIFIED, version_2({"a": 1, "a/b": 4, "a/b/c": None, "other": 0.5}), 1),
        "a colon in a name": ("0::/a:b", UNIFIED, version_2({"a:b": 2}), 2),
        "version 1, a unit": (*in_version_1("/a/b"), version_1({"": None, "a": None, "a/b": 3, "other": 1}), 3),
        "version 1, a tighter slice": (*in_version_1("/a/b"), version_1({"a": 2, "a/b": 3}), 2),
        "version 1, a container": (*in_version_1("/docker/5f", "/docker/5f"), version_1({"": 2}), 2),
        "version 1, a unit in a container": (*in_version_1("/docker/5f/a", "/docker/5f"), version_1({"a": 2}), 2),
        "version 1, an escaped name": (*in_version_1(r"/a\x2db/c", r"/a\134x2db"), version_1({"c": 2}), 2),
        "version 1, mounted from elsewhere": (*in_version_1("/", "/docker/5f"), version_1({"": 2}), 2),
        "both versions": (in_version_1("/a")[0], f"{UNIFIED}\n{in_version_1('/a')[1]}", version_1({"a": 2}), 2),
    }
)
def test_the_tightest_limit_of_a_group_and_its_ancestors_counts(tmp_path, row):
    membership, mounts, files, cores = row
    lay_out(tmp_path, {"cgroup": membership, "mountinfo": mounts.format(root=tmp_path), **files})
    assert (cpu_quota(tmp_path), memory_limit(tmp_path)) == (cores, cores * 1000)


@pytest.mark.parametrize("has_groups", [False, True])
def test_there_may_be_no_limit(tmp_path, has_groups):
    if has_groups:
        lay_out(tmp_path, {"cgroup": "0::/a", "mountinfo": UNIFIED.format(root=tmp_path), **version_2({"a": None})})
    assert cpu_quota(tmp_path) == memory_limit(tmp_path) == math.inf
