"""Default threads and memory under cgroups, resource limits and pinned callers."""

import os
import subprocess
import sys
import textwrap

import pytest

import kvsift

GIB = 2**30
PROCESSORS = len(os.sched_getaffinity(0))
two_processors = pytest.mark.skipif(kvsift.Context().threads < 2, reason="needs two processors")

# Makes a process read a folder's files in place of those that describe its cgroups.
REDIRECT = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define REDIRECT(name)                                                              \
  FILE* name(const char* path, const char* mode) {                                  \
    char moved[4096];                                                               \
    snprintf(moved, sizeof(moved), "%s%s", getenv("MOCK_ROOT"), path);              \
    if (strstr(path, "cgroup") || strstr(path, "mountinfo")) path = moved;          \
    return ((FILE* (*)(const char*, const char*))dlsym(RTLD_NEXT, #name))(path, mode); \
  }
REDIRECT(fopen)
REDIRECT(fopen64)
"""
UNIFIED = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"


def child(code, **environment):
    settings = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=settings | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [int(word) for word in done.stdout.split()]


@pytest.fixture(scope="module")
def redirect(tmp_path_factory):
    library = tmp_path_factory.mktemp("redirect") / "redirect.so"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
    subprocess.run(build, input=REDIRECT, text=True, check=True)
    return str(library)


def version_1(root):
    return (
        f"31 1 0:27 {root} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        f"32 1 0:28 {root} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        f"33 1 0:29 {root} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
        "34 1 0:30 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"
    )


def version_1_limits(group):
    return {
        f"cpu,cpuacct/{group}/cpu.cfs_quota_us": "50000",
        f"cpu,cpuacct/{group}/cpu.cfs_period_us": "100000",
        f"memory/{group}/memory.limit_in_bytes": GIB,
    }


LIMITED = {
    "own group": ("0::/a/b", UNIFIED, {"a/b/cpu.max": "100000 100000", "a/b/memory.max": GIB}),
    "a parent is tighter": (
        "0::/a/b",
        UNIFIED,
        {"a/cpu.max": "1000 1000", "a/b/cpu.max": "9000 1000"}
        | {"a/memory.high": GIB, "a/memory.max": "max", "a/b/memory.max": 2 * GIB},
    ),
    "mounted elsewhere, from a subgroup": (
        "0::/pod/app",
        r"30 1 0:26 /pod /sys/fs/cgroup/my\040groups rw - cgroup2 none rw",
        {"my groups/app/cpu.max": "1000 1000", "my groups/memory.max": GIB},
    ),
    "no mount is listed": ("", "", {"cpu.max": "1000 1000", "memory.max": GIB}),
    "version 1, a parent": (
        "5:cpuset:/\n4:cpu,cpuacct:/jobs/7\n3:memory:/jobs/7\n0::/",
        version_1("/"),
        version_1_limits("jobs")
        | {"cpu,cpuacct/jobs/7/cpu.cfs_quota_us": -1}
        | {"memory/jobs/7/memory.limit_in_bytes": 2**63 - 4096},
    ),
    "version 1, a container": (
        "4:cpu,cpuacct:/docker/c\n3:memory:/docker/c",
        version_1("/docker/c"),
        version_1_limits("."),
    ),
}


def defaults_under(redirect, root, own, mounts, limits):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (files | {"proc/self/cgroup": own, "proc/self/mountinfo": mounts}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    code = "import kvsift; print(kvsift.Context().threads, kvsift.host_memory())"
    return child(code, LD_PRELOAD=redirect, MOCK_ROOT=str(root))


@pytest.mark.parametrize("name", LIMITED)
def test_defaults_obey_the_tightest_cgroup(redirect, tmp_path, name):
    assert defaults_under(redirect, tmp_path, *LIMITED[name]) == [1, GIB]


def test_another_groups_limits_do_not_count(redirect, tmp_path):
    limits = {"a/cpu.max": "1000 1000", "a/memory.max": GIB, "ab/cpu.max": "max 1000"}
    threads, memory = defaults_under(redirect, tmp_path, "0::/ab", UNIFIED, limits)
    assert threads == PROCESSORS
    assert memory == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_a_vast_budget_works_under_an_address_limit():
    limit, memory, length = child("""
        import resource, numpy as np, kvsift
        limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 2**28
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        cache = kvsift.Cache(32, 8, 128, budget_bytes=2**40, context=kvsift.Context(threads=1))
        sequence, rows = cache.sequence(), np.ones((300, 8, 128), "f4")
        sequence.append(0, rows, rows)
        print(limit, kvsift.host_memory(), sequence.length())""")
    assert (memory, length) == (min(limit, kvsift.host_memory()), 300)


# Prints a context's threads, and the fewest processors that one of its workers may use.
WORKERS = """
import os, threading, time, numpy as np, kvsift
def work(context):
    before, rows = set(os.listdir("/proc/self/task")), np.ones((512, 2, 64), "f4")
    kvsift.attention(rows, rows, rows, context=context)
    workers = set(os.listdir("/proc/self/task")) - before
    for _ in range(500):  # A worker that found no work left may not have run yet.
        least = min((len(os.sched_getaffinity(int(id))) for id in workers), default=0)
        if least != 1:
            break
        time.sleep(0.01)
    print(context.threads, least)
def pin():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
"""


@two_processors
def test_a_caller_that_openmp_has_pinned_still_gets_every_processor():
    code = """
import ctypes
ctypes.CDLL("libgomp.so.1").omp_get_place_num()  # LLVM's pins at the first call.
assert len(os.sched_getaffinity(0)) == 1
work(kvsift.Context())"""
    pinning = {"OMP_PROC_BIND": "close", "OMP_PLACES": "threads"}
    assert child(WORKERS + code, **pinning) == [kvsift.Context().threads, PROCESSORS]
    assert child(WORKERS + code, **pinning, OMP_NUM_THREADS="1") == [1, 0]


@two_processors
@pytest.mark.parametrize(
    "code",
    [
        "threading.Thread(target=lambda: (pin(), work(kvsift.Context()))).start()",
        "context = kvsift.Context(); pin(); work(context)",
    ],
)
def test_workers_do_not_inherit_a_pinned_callers_processor(code):
    assert child(WORKERS + code) == [kvsift.Context().threads, PROCESSORS]


def test_a_process_that_is_pinned_whole_stays_there():
    assert child(WORKERS + "pin(); work(kvsift.Context())") == [1, 0]
