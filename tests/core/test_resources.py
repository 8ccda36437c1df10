"""The limits of control groups, in the layouts that the kernel and container runtimes give them."""

import os

import pytest

from modelmake.core.run.resources import available_memory, processors

V1 = "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n3:cpuset:/other\n0::/\n"


def machine(root, groups, files):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{n}": t for n, t in files.items()},
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}")
    return root


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("groups", "files", "count"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "125000 50000\n"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/pod/app\n", {"pod/cpu.max": "400000 100000", "pod/app/cpu.max": "max 100000"}, 4),
        ("0::/pod/app\n", {"pod/cpu.max": "400000 100000", "pod/app/cpu.max": "300000 100000"}, 3),
        ("0::/pod/app\n", {"pod/sibling/cpu.max": "100000 100000"}, 64),
        (V1, quota("cpu", 300000), 3),
        (V1, quota("cpu", -1) | quota("cpu/docker", 500000) | quota("cpu/docker/abc", -1), 5),
        (V1, quota("cpu/other", 100000), 64),
    ],
)
def test_a_quota_limits_the_processors(tmp_path, monkeypatch, groups, files, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert processors(machine(tmp_path, groups, files)) == count


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/pod/app\n", {"pod/memory.max": 1000, "pod/app/memory.max": "max"}),
        (V1, {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/docker/abc/memory.limit_in_bytes": 1000}),
    ],
)
def test_a_limit_bounds_the_memory(tmp_path, groups, files):
    assert available_memory(machine(tmp_path, groups, files)) == 1000


def test_a_system_without_control_groups_has_the_whole_machine(tmp_path):
    assert processors(tmp_path) >= processors() >= 1
    assert available_memory(tmp_path) == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
