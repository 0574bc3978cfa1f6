"""Compiles hand-written programs in the low form, so that the CPU backend is tested without the passes."""

import pytest

from tilewright import Module
from tilewright.frontend.parse import parse
from tilewright.options import Options
from tilewright.runtime.cpu import host
from tilewright.runtime.cpu.executable import CpuExecutable
from tilewright.targets.cpu import backend
from tilewright.targets.cpu.description import cpu_of


def executable(text: str, **options) -> CpuExecutable:
    return backend.build(parse(text, name="low.mlir"), Options(**options))


def build(text: str, **options) -> Module:
    processor = cpu_of(Options(**options)).processor
    if not processor.features <= host.features():
        pytest.skip("this machine cannot run that code")
    return Module(executable(text, **options))


def assembly(text: str, **options) -> str:
    return backend.emit(parse(text), Options(**options), "asm")


DOUBLE = """
memref.global "private" constant @two : memref<1xf32> = dense<2.0>
hal.executable.export @scale bindings(3) constants(2)
func.func private @scale() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = hal.interface.constant.load[0] : index
  %shift = hal.interface.constant.load[1] : index
  %in = hal.interface.binding.subspan set(0) binding(0) type(storage_buffer) offset(%shift) : memref<?xf32, strided<[1], offset: ?>>{%n}
  %factor = hal.interface.binding.subspan set(0) binding(1) type(storage_buffer) : memref<1xf32>
  %out = hal.interface.binding.subspan set(0) binding(2) type(storage_buffer) : memref<?xf32>{%n}
  scf.parallel (%i) = (%c0) to (%n) step (%c1) {
    %scratch = memref.alloc() : memref<1xf32>
    %x = memref.load %in[%i] : memref<?xf32, strided<[1], offset: ?>>
    %k = memref.load %factor[%c0] : memref<1xf32>
    %y = arith.mulf %x, %k : f32
    memref.store %y, %scratch[%c0] : memref<1xf32>
    %z = memref.load %scratch[%c0] : memref<1xf32>
    memref.store %z, %out[%i] : memref<?xf32>
    scf.reduce
  }
  return
}
func.func @main(%x: memref<?xf32>) -> memref<?xf32> {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c64 = arith.constant 64 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %bytes = arith.muli %n, %c4 : index
  %size = arith.addi %bytes, %c64 : index
  %workspace = tw.workspace %size : memref<?xi8>
  %middle = memref.view %workspace[%c64][%n] : memref<?xi8> to memref<?xf32>
  %two = memref.get_global @two : memref<1xf32>
  %y = memref.alloc(%n) : memref<?xf32>
  hal.dispatch @scale bindings(%x, %two, %middle : memref<?xf32>, memref<1xf32>, memref<?xf32>) constants(%n, %c0 : index, index)
  hal.dispatch @scale bindings(%workspace, %two, %y : memref<?xi8>, memref<1xf32>, memref<?xf32>) constants(%n, %c64 : index, index)
  return %y : memref<?xf32>
}
"""
"""Doubles a vector twice: constants, a workspace, push constants, tasks and scratch memory."""
