"""The export in mlir-aie's dialects: its syntax, and that it is the program which the simulator runs."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from aie_programs import emit, matmul

import tilewright
from tilewright import Error
from tilewright.runtime.aie.simulator import Simulator
from tilewright.targets.aie.read_export import read_export

# One round of three steps, so that a launch leaves every ring at its second buffer.
SOURCE = matmul(8, 3 * 128, 8, "i8")


@pytest.fixture(scope="module")
def text():
    return emit(SOURCE, "mlir-aie", aie_array=(2, 1), outline="all")


def launches(text, count):
    [program] = read_export(text)
    simulator, rng = Simulator(program), np.random.default_rng(0)
    for _ in range(count):
        a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((8, 384), (384, 8)))
        result = np.zeros((8, 8), np.int32)
        simulator.run([array.reshape(-1).view(np.uint8) for array in (a, b, result)], [0, 0, 0])
        yield result, a.astype(np.int32) @ b


def edited(text, pattern, replacement):
    changed, count = re.subn(pattern, replacement, text, count=1)
    assert count
    return changed


def test_the_syntax_is_that_of_their_current_tests(text):
    for form in (
        r"aie\.device\(npu1\) @\w+ \{",
        r"aie\.buffer\(%\S+\) \{address = 1024 : i32, sym_name = \"lhs0_0_2\"\} : memref<\d+xi8>",
        r"aie\.lock\(%\S+, 0\) \{init = 2 : i32, sym_name = \"lhs_free_0_2\"\}",
        r"aie\.flow\(%\S+, DMA : 0, %\S+, DMA : 0\)",
        r"aie\.dma_start\(S2MM, 0, \^\w+, \^\w+\)",
        r"aie\.use_lock\(%\S+, AcquireGreaterEqual, %c1_i32\w*\)",
        r"aie\.dma_bd\(%\S+ : memref<\d+xi32> offset = 0 len = \d+ sizes = \[[\d, ]+\] strides = \[[\d, ]+\]\)",
        r"aie\.shim_dma_allocation @\w+\(%tile\S+, MM2S, 0\)",
        r"\n    aie\.runtime_sequence\(%arg0: memref<768xi32>, ",
        r"\} \{issue_token = true, repeat_count = \d+ : i32\}",
    ):
        assert re.search(form, text), form
    # Their lowering declares the intrinsics that it calls, and would clash with a declaration of ours.
    assert "@llvm." not in text and "aie.intrinsic" not in text and "tw." not in text


def test_a_compiled_module_holds_what_the_export_says(text):
    module = tilewright.compile(SOURCE, target="aie", cache=False, aie_array=(2, 1), outline="all")
    [held], [read] = module._executable.programs, read_export(text)
    assert held._replace(arguments=()) == read._replace(arguments=())


def test_an_export_is_launched_many_times_without_a_reload(text):
    for result, expected in launches(text, 3):
        np.testing.assert_array_equal(result, expected)


def test_cores_that_end_are_found_by_a_later_launch(text):
    ending = edited(text, r"(?s)scf\.while.*?do \{(.*)scf\.yield\s+\}(\s+return)", r"\1\2")
    ending = ending.replace("return", "func.return")
    with pytest.raises(Error, match=r"(?s)deadlock.*the core of tile \(0, 2\) has finished"):
        list(launches(ending, 3))


def test_an_edit_of_the_export_changes_the_result(text):
    [(result, expected)] = launches(edited(text, "constant 776", "constant 8"), 1)
    assert (result != expected).any()


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"aie\.runtime_sequence", "aiex.runtime_sequence", "aiex.runtime_sequence"),
        (r"Release, %\w+", "Release, 1", "expected"),
        (r"len = \d+ sizes", "len = 4 sizes", "a length that is not that of its sizes"),
        ("issue_token = true", "issue_token = false", "issues no token"),
        (r"task_for @\w+", "task_for @missing", "names no allocation"),
        (r"(@program\(%\w+)\.0\.2", r"\1.0.3", "of another tile"),
        (r"aie\.use_lock\(.*Release.*", "", "is in a descriptor other than"),
    ],
)
def test_what_the_simulator_cannot_follow_is_refused(text, pattern, replacement, message):
    with pytest.raises(Error, match=rf"<mlir-aie>:\d+:\d+: error: .*{message}"):
        read_export(edited(text, pattern, replacement))


@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs mlir-opt")
def test_mlir_reads_the_cores_code(text):
    functions = "\n".join(re.findall(r"(?ms)^    func.func .*?^    }$", text))
    assert '"xllvm.intr.aie2.I512.I512.ACC1024.acc32.mac.conf"' in functions and "scf.while" in functions
    generic = re.sub(
        r"aie\.use_lock\((\S+), \w+, (\S+)\)", r'"aie.use_lock"(\1, \2) : (index, i32) -> ()', functions
    )
    command = ["mlir-opt-22", "--allow-unregistered-dialect"]
    checked = subprocess.run(command, input=generic, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stderr
