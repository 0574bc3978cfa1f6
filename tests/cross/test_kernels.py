"""A sample of what run.py does in full."""

import faulthandler
import resource
import signal

import numpy as np
import pytest
from cross import emulator, guard_pages
from cross.run import run_workload
from cross.workloads import workloads
from low_form import executable

WORKLOADS = dict(workloads(13, 37, 19))
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.mark.parametrize(
    "name",
    [
        "matmul_dynamic",
        "matmul_weights",
        "matmul_i8",
        "matvec",
        "conv_nchw",
        "softmax",
        "transpose",
        "add_i8",
    ],
)
def test_no_access_leaves_its_buffer(name):
    run_workload("host", *WORKLOADS[name], guarded=True)


def test_the_guards_catch_a_stray_read():
    stray = executable("""
    func.func @f(%m: memref<3xi8>, %i: index) -> i8 {
      %r = memref.load %m[%i] : memref<3xi8>
      return %r : i8
    }""")

    def read(index: int, at_end: bool) -> int:
        def action():
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            guard_pages.run_guarded(stray, "f", [np.zeros(3, np.int8), np.array(index)], at_end)

        return guard_pages.in_child(action)

    assert [read(2, True), read(3, True), read(-1, False)] == [0, -signal.SIGSEGV, -signal.SIGSEGV]


@pytest.mark.parametrize(
    ("cpu", "name"), [("x86-64", "softmax"), ("haswell", "matmul_f32"), ("neoverse-n1", "matmul_i8")]
)
def test_code_for_another_cpu_runs_on_its_emulator(cpu, name):
    if not emulator.is_available(cpu):
        pytest.skip("needs qemu-user and a C compiler for that CPU")
    run_workload(cpu, *WORKLOADS[name], guarded=False)
