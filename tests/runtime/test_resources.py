"""Cores, memory and ranks, read from cgroup trees and variables that the tests lay out."""

import os

import pytest

from distal_legate.runtime import cluster, resources

GIB = 1 << 30
V2 = "cgroup2 cgroup2 rw"


@pytest.fixture
def process(tmp_path, monkeypatch):
    """Describes a process on a machine of 64 cores and 256 GiB; returns its /proc directory."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(resources, "physical_memory", lambda: 256 * GIB)

    def describe(cgroup="0::/", mounts=(("/", "v2", V2),), files=None, affinity=64):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)))
        mountinfo = "\n".join(
            f"30 20 0:30 {root} {tmp_path / place} rw shared:1 - {kind}"
            for root, place, kind in mounts
        )
        for name, text in {"cgroup": cgroup, "mountinfo": mountinfo, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return describe


def usable(process, ranks=1):
    return resources.usable_cores(ranks, process), resources.usable_memory(ranks, process) / GIB


def test_no_limit_gives_the_whole_machine(process):
    assert usable(process(files={"v2/cpu.max": "max 100000", "v2/memory.max": "max"})) == (64, 256)


def test_no_cgroups_gives_the_whole_machine(process):
    assert usable(process() / "absent") == (64, 256)


def test_affinity_limits_cores(process):
    assert usable(process(affinity=3)) == (3, 256)


def test_v2_takes_the_tightest_limit_of_any_ancestor(process):
    files = {
        "v2/job/cpu.max": "400000 100000",
        "v2/job/memory.max": 64 * GIB,
        "v2/job/step/cpu.max": "800000 100000",
        "v2/job/step/memory.max": "max",
        "v2/job/step/memory.high": 8 * GIB,
        "v2/other/cpu.max": "100000 100000",
    }
    assert usable(process("0::/job/step", files=files)) == (4, 8)


def test_v1_follows_each_controller_to_its_own_group(process):
    mounts = [
        ("/", "cpu", "cgroup cgroup rw,cpu,cpuacct"),
        ("/", "memory", "cgroup cgroup rw,memory"),
    ]
    files = {
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
        "cpu/a/cpu.cfs_quota_us": 300000,
        "cpu/a/cpu.cfs_period_us": 50000,
        "memory/b/memory.limit_in_bytes": 2 * GIB,
        "memory/b/c/memory.limit_in_bytes": 2**63 - 4096,
    }
    assert usable(process("4:memory:/b/c\n2:cpu,cpuacct:/a\n0::/", mounts, files)) == (6, 2)


def test_a_container_sees_its_group_at_the_mount_point(process):
    mounts = [("/docker/abc", "memory", "cgroup cgroup rw,memory")]
    files = {"memory/memory.limit_in_bytes": 4 * GIB, "memory/app/memory.limit_in_bytes": GIB}
    assert usable(process("4:memory:/docker/abc/app", mounts, files)) == (64, 1)


@pytest.mark.parametrize(("quota", "cores"), [(10000, 1), (150000, 2), (200000, 2)])
def test_a_fractional_quota_rounds_up(process, quota, cores):
    assert usable(process(files={"v2/cpu.max": f"{quota} 100000"})) == (cores, 256)


@pytest.mark.parametrize(
    ("affinity", "ranks", "cores"),
    [(64, 4, 16), (32, 4, 16), (8, 4, 8), (64, 128, 1)],
    ids=["unbound", "bound to sockets", "bound to cores", "more ranks than cores"],
)
def test_ranks_share_a_node(process, affinity, ranks, cores):
    assert usable(process(affinity=affinity), ranks) == (cores, 256 / ranks)


def test_ranks_share_the_cpuset_of_their_job(process):
    files = {"v2/cpuset.cpus.effective": "0-6,9,12-15"}
    assert usable(process(files=files, affinity=12), ranks=3)[0] == 4


@pytest.mark.parametrize(
    ("variables", "size"),
    [
        ({}, (1, 1)),
        ({"OMPI_COMM_WORLD_SIZE": "8", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, (8, 2)),
        ({"MV2_COMM_WORLD_SIZE": "4", "MV2_COMM_WORLD_LOCAL_SIZE": "4"}, (4, 4)),
        ({"SLURM_NTASKS": "27", "SLURM_TASKS_PER_NODE": "2(x12),3"}, (27, 3)),
        ({"SLURM_NTASKS": "1", "SLURM_TASKS_PER_NODE": "16"}, (1, 1)),
        ({"SLURM_NTASKS": "2", "OMPI_COMM_WORLD_SIZE": "6"}, (6, 1)),
        ({"REALM_UCP_BOOTSTRAP_MODE": "p2p", "WORKER_PEERS_INFO": "a:1 a:2 b:1"}, (3, 2)),
    ],
)
def test_job_size_comes_from_the_launcher(monkeypatch, variables, size):
    monkeypatch.setattr(os, "environ", variables)
    assert cluster.job_size() == size


def test_a_kernel_that_never_overcommits_limits_what_can_be_reserved(process):
    meminfo = f"CommitLimit: {9 << 20} kB\nCommitted_AS: {2 << 20} kB\nHugePages_Total: 0"
    for mode, room in ((0, None), (2, 7 * GIB)):
        proc = process(files={"sys/vm/overcommit_memory": mode, "meminfo": meminfo})
        assert resources.reservable_memory(proc / "self") == room
