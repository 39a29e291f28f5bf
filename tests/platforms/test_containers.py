"""A container's budgets, read from imitations of Linux's files."""

import os

import numpy as np
import pytest

import functrans as ft
from functrans._compile.native import threads
from functrans._core import host

MIB = 2**20
OTHER_MOUNT = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
VERSION_2 = "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


def version_1(top):
    return "".join(
        f"31 22 0:27 {top} /sys/fs/cgroup/{names} rw - cgroup cgroup rw,{names}\n"
        for names in ("cpuset", "cpu,cpuacct", "memory")
    )


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Lay out control groups on a machine of 64 processors and 1,024 MiB."""

    def lay_out(groups, mounts, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        files |= {"proc/self/cgroup": groups, "proc/self/mountinfo": OTHER_MOUNT + mounts}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(host, "_ROOT", tmp_path)
    monkeypatch.setattr(host, "_physical_memory", lambda: 1024 * MIB)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64, raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    host.processor_count.cache_clear()
    host.memory_limit.cache_clear()
    yield lay_out
    host.processor_count.cache_clear()
    host.memory_limit.cache_clear()


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100000}


CASES = {
    "no groups": ("", "", {}, 64, 1024),
    "no limits": ("0::/", VERSION_2, {"cpu.max": "max 100000", "memory.max": "max"}, 64, 1024),
    "own namespace": ("0::/", VERSION_2, {"cpu.max": "150000 100000", "memory.max": MIB}, 2, 1),
    "part of a processor": ("0::/", VERSION_2, {"cpu.max": "1000 100000"}, 1, 1024),
    "more than the machine": (
        "0::/", VERSION_2, {"cpu.max": "9900000 100000", "memory.max": 2**40}, 64, 1024
    ),
    "nested": (
        "0::/pod/job",
        VERSION_2,
        {
            "pod/cpu.max": "300000 100000", "pod/job/cpu.max": "800000 100000",
            "pod/memory.max": 9 * MIB, "pod/job/memory.max": 5 * MIB, "other/memory.max": MIB,
        },
        3, 5,
    ),
    "version 1, nested": (
        "5:cpuset:/\n4:cpu,cpuacct:/pod/job\n3:memory:/big/job\n0::/",
        version_1("/"),
        {
            **quota("cpu,cpuacct/pod", 400000), **quota("cpu,cpuacct/pod/job", -1),
            "memory/big/memory.limit_in_bytes": 7 * MIB,
            "memory/big/job/memory.limit_in_bytes": 9223372036854771712,
        },
        4, 7,
    ),
    "version 1, mounted from its own group": (
        "4:cpu,cpuacct:/docker/a b/job\n3:memory:/docker/a b",
        version_1(r"/docker/a\040b"),
        {**quota("cpu,cpuacct/job", 200000), "memory/memory.limit_in_bytes": 3 * MIB},
        2, 3,
    ),
    "damaged": ("0::/\nnoise", VERSION_2 + "noise", {"cpu.max": "5 0", "memory.max": ""}, 64, 1024),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_lowest_limit_of_a_group_and_those_above_it_holds(container, case):
    *layout, processors, mebibytes = CASES[case]
    container(*layout)
    assert (host.processor_count(), host.memory_limit()) == (processors, mebibytes * MIB)


def test_native_code_has_no_more_threads_than_the_quota(container):
    container("0::/", VERSION_2, {"cpu.max": "500000 100000"})
    assert threads.thread_count.__wrapped__() == 5


def test_a_jacobian_that_would_exceed_the_containers_memory_is_refused(container):
    container("0::/", VERSION_2, {"memory.max": MIB})
    assert ft.jacrev(np.sin)(np.ones(100)).shape == (100, 100)
    with pytest.raises(ft.LimitError, match="this process may use"):
        ft.jacrev(np.sin)(np.ones(1000))
