"""Whole programs on the VM: host code, artifacts, and the checks that keep it in bounds."""

import contextlib
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from vmvx.agreement import assert_agrees, bytecode, integers

import tilewright
from tilewright import Error, pipeline
from tilewright.frontend.parse import parse
from tilewright.ir.forms.printer import to_text
from tilewright.options import Options
from tilewright.runtime.signature import Signature, ValueType
from tilewright.runtime.vm.bytecode import Block, Function, Instruction, Program
from tilewright.runtime.vm.executable import VmExecutable, restore
from tilewright.runtime.vm.memory import Memref
from tilewright.runtime.vm.verifier import verify

WORKLOADS = Path(__file__).parents[2] / "benchmarks/workloads"
CHAIN = (WORKLOADS / "chain_f32_256.mlir").read_text()

STATEFUL = """
memref.global "private" @total : memref<3xi32> = dense<[1, 2, 3]>
func.func private @factorial(%n: i32) -> i32 {
  %one = arith.constant 1 : i32
  %done = arith.cmpi sle, %n, %one : i32
  %r = scf.if %done -> i32 { scf.yield %one : i32 } else {
    %m = arith.subi %n, %one : i32
    %f = func.call @factorial(%m) : (i32) -> i32
    %p = arith.muli %n, %f : i32
    scf.yield %p : i32
  }
  return %r : i32
}
func.func @main(%at: index) -> i32 {
  %total = memref.get_global @total : memref<3xi32>
  %old = memref.load %total[%at] : memref<3xi32>
  %new = func.call @factorial(%old) : (i32) -> i32
  memref.store %new, %total[%at] : memref<3xi32>
  return %new : i32
}"""


def test_one_dispatch_serves_the_chain():
    a, b = np.sign(integers(256, 256)), np.sign(integers(256, 256).T)
    np.testing.assert_array_equal(tilewright.compile(CHAIN, target="vmvx").main(a, b), a @ (a @ (a @ b)))
    text = bytecode(CHAIN)
    assert (text.count(" dispatch<"), text.count(" matmul "), "push_constant" in text) == (3, 1, True)


@pytest.mark.parametrize("name", ["chain_f32_256", "softmax_f32"])
def test_the_last_stage_prints_and_parses_back(name):
    module = parse(WORKLOADS / f"{name}.mlir")
    pipeline.lower(module, Options(target="vmvx"))
    text = to_text(module)
    assert "linalg." not in text
    assert to_text(parse(text)) == text


def test_views_loops_and_memrefs_as_values():
    source = """
    !Row = memref<?xf32, strided<[?], offset: ?>>
    func.func @main(%a: memref<?x6xf32>, %n: index, %flag: i1) -> memref<3xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %out = memref.alloc() : memref<3xf32>
      scf.for %i = %c0 to %n step %c1 {
        %even = memref.subview %a[%i, 0] [1, 3] [1, 2] : memref<?x6xf32> to memref<3xf32, strided<[2], offset: ?>>
        %tail = memref.subview %a[%i, 3] [1, 3] [1, 1] : memref<?x6xf32> to memref<3xf32, strided<[1], offset: ?>>
        %x = memref.cast %even : memref<3xf32, strided<[2], offset: ?>> to !Row
        %y = memref.cast %tail : memref<3xf32, strided<[1], offset: ?>> to !Row
        %row = arith.select %flag, %x, %y : !Row
        memref.copy %row, %out : !Row to memref<3xf32>
        linalg.mul ins(%out, %out : memref<3xf32>, memref<3xf32>) outs(%row : !Row)
      }
      return %out : memref<3xf32>
    }"""
    for flag in (False, True):
        assert_agrees(source, integers(4, 6), np.int64(3), flag)


def test_vectors():
    source = """
    func.func @main(%a: memref<5x6xf32>, %i: index, %bits: memref<1xi8>) -> f32 {
      %c0 = arith.constant 0 : index
      %pad = arith.constant 9.0 : f32
      %v = vector.transfer_read %a[%i, %i], %pad : memref<5x6xf32>, vector<2x4xf32>
      %w = vector.load %a[%c0, %c0] : memref<5x6xf32>, vector<2x4xf32>
      %f = vector.fma %v, %w, %v : vector<2x4xf32>
      %t = vector.transpose %f, [1, 0] : vector<2x4xf32> to vector<4x2xf32>
      %u = vector.insert %pad, %t[%c0, 1] : f32 into vector<4x2xf32>
      vector.transfer_write %u, %a[%i, %c0] : vector<4x2xf32>, memref<5x6xf32>
      vector.transfer_write %v, %a[%c0, %i] : vector<2x4xf32>, memref<5x6xf32>
      %flat = vector.shape_cast %u : vector<4x2xf32> to vector<8xf32>
      %pads = vector.broadcast %pad : f32 to vector<8xf32>
      %less = arith.cmpf olt, %flat, %pads : vector<8xf32>
      %byte = vector.bitcast %less : vector<8xi1> to vector<1xi8>
      vector.store %byte, %bits[%c0] : memref<1xi8>, vector<1xi8>
      %sum = vector.reduction <add>, %flat : vector<8xf32> into f32
      return %sum : f32
    }"""
    for start in (0, 4):
        assert_agrees(source, integers(5, 6), np.int64(start), np.zeros(1, np.int8))


def test_an_artifact_runs_without_the_compiler_or_llvm(tmp_path):
    tilewright.compile(STATEFUL, target="vmvx").save(tmp_path / "program.twm")
    script = f"""
import sys
sys.modules.update(xdsl=None, llvmlite=None)
import tilewright
main = tilewright.load({str(tmp_path / "program.twm")!r}).main
print(main(2), main(2), main(1))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["6", "720", "2"]


def test_a_failed_check_is_located_and_leaves_the_module_usable():
    main = tilewright.compile(STATEFUL, target="vmvx").main
    with pytest.raises(Error, match=r":16:\d+: error: .*bounds"):
        main(3)
    assert [main(2) for _ in range(2)] == [6, 720]
    with pytest.raises(Error, match="nested too deeply"):
        main(2)


def test_native_code_is_refused():
    source = "func.func private @puts()\nfunc.func @main() {\n func.call @puts() : () -> ()\n return\n}"
    with pytest.raises(Error, match="puts"):
        tilewright.compile(source, target="vmvx")
    with pytest.raises(Error, match="can emit bytecode"):
        pipeline.emit(parse(STATEFUL), Options(target="vmvx"), "asm")


@pytest.mark.parametrize(
    ("offset", "sizes", "strides"),
    [(0, [13], [1]), (1, [3, 4], [4, 1]), (-1, [2], [1]), (2, [4], [-1]), (0, [5], [2**62]), (0, [-1], [1])],
)
def test_a_view_stays_in_its_buffer(offset, sizes, strides):
    with pytest.raises(Error, match=r"out of bounds|negative size"):
        Memref(np.zeros(48, np.uint8), offset, sizes, strides).array(np.dtype(np.float32))


def program_of(registers, parameters, instructions, results=()):
    return Program({"main": Function(registers.split(), Block(parameters, instructions, results))}, {})


def test_accesses_are_checked_without_any_assertion_in_the_program():
    code = [Instruction("load", [2], [0, 1]), Instruction("store", [], [2, 0, 1])]
    types = ValueType("f32", (4,)), ValueType("index", (), "scalar")
    executable = VmExecutable(
        program_of("ref index f32", [0, 1], code), {"main": Signature("main", ("a", "i"), types, ())}
    )
    for index, message in [
        (4, "element 4 is out of bounds"),
        (-1, "element -1 is out of bounds"),
        (0, "read-only"),
    ]:
        with pytest.raises(Error, match=message):
            executable.invoke("main", [np.zeros(4, np.float32), np.array(index)])


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        (Instruction("addf", [2], [0, 2]), "reads r2 before"),
        (Instruction("addf", [0], [0, 0]), "writes r0 twice"),
        (Instruction("addf", [9], [0, 0]), "no such register"),
        (Instruction("addf", [2], [0, 1]), "ill-typed addf"),
        (Instruction("addf", [2], [0, 0, 0]), "ill-typed addf"),
        (Instruction("addi", [2], [0, 0]), "ill-typed addi"),
        (Instruction("exec", [2], [0]), "unknown or ill-typed exec"),
        (Instruction("call", [], [], ["missing"]), "ill-typed call"),
        (Instruction("if", [2], [1], [], [Block([], [], [0]), Block([], [], [1])]), "ill-typed if"),
        (Instruction("fill", [], [0, 1, 0], [1, "f32", 0]), "ill-typed fill"),
    ],
)
def test_the_verifier_refuses(instruction, message):
    with pytest.raises(ValueError, match=message):
        verify(program_of("f32 i1 f32", [0, 1], [instruction]))


def test_damaged_code_is_refused_or_stays_safe():
    executable = pipeline.build(parse(CHAIN.replace("256", "4")), Options(target="vmvx"))
    contents, random, refused = executable.contents(), np.random.default_rng(0), 0
    for _ in range(300):
        words = np.frombuffer(contents.members["code"], np.uint32).copy()
        words[random.integers(len(words))] = random.integers(30)
        try:
            damaged = restore(replace(contents, members={"code": words.tobytes()}), executable.signatures)
        except (
            ValueError,
            KeyError,
            TypeError,
            IndexError,
        ):  # What the loader reports as a damaged artifact.
            refused += 1
            continue
        with contextlib.suppress(Error):
            damaged.invoke("main", [integers(4, 4)] * 2)
    assert 150 < refused < 300


def test_the_disassembly():
    source = """func.func @"two\\0Alines"(%a: memref<4xf32>) {
      %x = arith.constant 1.5 : f32
      linalg.fill ins(%x : f32) outs(%a : memref<4xf32>)
      return
    }"""
    lines = [line.strip() for line in bytecode(source).splitlines()]
    assert lines[:2] == ['function "two\\nlines"', "block(r0:ref)"]
    assert any(line.endswith(":f32 = constant<1.5>") for line in lines)
    assert lines[-2].startswith("fill f32 r")
