"""What only shows in a process of its own: first uses, freed memory, and limits set from outside."""

import ctypes.util
import os
import subprocess
import sys
import textwrap

import pytest

from tilewright.runtime.cpu import host

PREAMBLE = '''
import ctypes, gc, os, sys, threading
import numpy as np
import tilewright

IDENTITY = "func.func @main(%a: f32) -> f32 { return %a : f32 }"
EXP = """func.func @main(%a: tensor<?xf32>) -> tensor<?xf32> {
  %r = math.exp %a : tensor<?xf32>
  return %r : tensor<?xf32>
}"""
'''
PROCESSORS = os.sched_getaffinity(0)


def run(script: str, **environment: str) -> str:
    command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(script)]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300, check=False
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_first_compiles_from_several_threads():
    script = """
    from concurrent.futures import ThreadPoolExecutor

    def first(target):
        return float(tilewright.compile(EXP, target, cache=False).main(np.zeros(8, "f")).sum())

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(6) as pool:
        print(*pool.map(first, ["cpu", "vmvx", "reference"] * 2), gc.isenabled())
    """
    assert run(script) == "8.0 " * 6 + "True\n"


def test_a_function_in_a_garbage_cycle_lives_to_the_end():
    script = """
    class Owner:
        def __del__(self):
            print(self.function.__name__, self.function(2.0))

    module = tilewright.compile(IDENTITY)
    gc.collect()
    gc.disable()
    cycle, owner = [module.main], Owner()
    cycle += [cycle, owner]
    owner.function = module.main
    del module, cycle, owner
    gc.collect()
    """
    poison = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=255"
    assert run(script, PYTHONMALLOC="malloc", GLIBC_TUNABLES=poison) == "main 2.0\n"


def test_denied_executable_memory_is_an_error():
    script = """
    PR_SET_MDWE = 65
    if ctypes.CDLL(None).prctl(PR_SET_MDWE, 1, 0, 0, 0):
        sys.exit()
    try:
        tilewright.compile(IDENTITY).main(1.0)
    except tilewright.Error as error:
        print(error, tilewright.compile(IDENTITY, "vmvx").main(3.0))
    """
    if not (output := run(script)):
        pytest.skip("needs Linux 6.3")
    assert "may not make memory executable" in output and output.endswith(" 3.0\n")


WORKERS = """
    def report():
        before = set(os.listdir("/proc/self/task"))
        tilewright.compile(EXP).main(np.zeros(1 << 22, "f"))
        workers = set(os.listdir("/proc/self/task")) - before
        print(len(os.sched_getaffinity(0)), *{len(os.sched_getaffinity(int(each))) for each in workers})
"""
needs_processors = pytest.mark.skipif(host.thread_count() < 2, reason="needs two processors")


@needs_processors
def test_workers_do_not_inherit_the_callers_affinity():
    script = """
    def pinned():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        report()

    threading.Thread(target=pinned).start()
    """
    assert run(WORKERS + script) == f"1 {len(PROCESSORS)}\n"


@needs_processors
@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs libgomp")
def test_workers_get_the_processors_that_openmp_took_from_the_main_thread():
    script = """
    ctypes.CDLL("libgomp.so.1")
    report()
    """
    assert run(WORKERS + script, OMP_PROC_BIND="close", OMP_PLACES="threads") == f"1 {len(PROCESSORS)}\n"


@pytest.mark.parametrize(
    "membership, files, expected",
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/a/b:c", {"a/cpu.max": "250000 100000", "a/b:c/cpu.max": "800000 100000"}, 3),
        ("0::/a", {"a/cpu.max": "9900000 100000"}, 64),
        ("2:cpu,cpuacct:/docker/1\n0::/", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "50"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("1:a,cpu:/", {"a,cpu/cpu.cfs_quota_us": "3", "a,cpu/cpu.cfs_period_us": "1"}, 3),
    ],
)
def test_the_default_thread_count_fits_the_cgroup_quota(tmp_path, monkeypatch, membership, files, expected):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert host.thread_count() == expected


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "OMP_THREAD_LIMIT"])
def test_openmp_variables_limit_the_default_thread_count(monkeypatch, variable):
    monkeypatch.setattr(host, "processor_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for stated, expected in {"1": 1, " 3 ,2": 3, "99": 8, "0": 8, "-2": 8, "": 8, "2x": 8}.items():
        monkeypatch.setenv(variable, stated)
        assert host.thread_count() == expected
