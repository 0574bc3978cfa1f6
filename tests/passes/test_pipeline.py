"""The passes in their places in the compiler."""

import numpy as np
import pytest
from passes.harness import after, assert_same, compiled, small_integers

import tilewright
from tilewright import pipeline
from tilewright.codegen.addressing.flatten_memrefs import FlattenMemrefs
from tilewright.codegen.addressing.resolve_descriptors import ResolveBufferDescriptors
from tilewright.frontend.parse import parse
from tilewright.ir.forms.printer import to_text
from tilewright.options import Options

DENSE = """
!C = tensor<?x150xf32>
#same = affine_map<(i, j) -> (i, j)>
func.func @main(%a: tensor<?x70xf32>, %b: tensor<70x150xf32>) -> !C {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : tensor<?x70xf32>
  %empty = tensor.empty(%m) : !C
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !C) -> !C
  %product = linalg.matmul ins(%a, %b : tensor<?x70xf32>, tensor<70x150xf32>) outs(%zeros : !C) -> !C
  %r = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]} ins(%product : !C) outs(%empty : !C) {
  ^bb0(%x: f32, %old: f32):
    %y = arith.maximumf %x, %zero : f32
    linalg.yield %y : f32
  } -> !C
  return %r : !C
}"""


@pytest.mark.parametrize("coalesce", [False, True])
@pytest.mark.parametrize("outline", ["none", "all"])
def test_each_combination_gives_the_same(coalesce, outline):
    a, b = small_integers(0, (101, 70), np.float32), small_integers(1, (70, 150), np.float32)
    module = tilewright.compile(DENSE, cache=False, threads=2, coalesce=coalesce, outline=outline)
    np.testing.assert_array_equal(module.main(a, b), np.maximum(a @ b, 0))


def test_an_epilogue_stays_with_its_matmul():
    module = parse(DENSE)
    pipeline.lower(module, Options(outline="all"))
    functions = [to_text(op) for op in module.ops if "tw.outlined" in op.attributes]
    variants = [text for text in functions if "arith.maximumf" in text]
    assert variants and all("iter_args" in kernel and "llvm.noalias" in kernel for kernel in variants)


def test_a_dispatch_runs_before_and_after_its_descriptors_are_resolved():
    source = """
    !In = memref<2x3xf32, strided<[3, 1], offset: ?>>
    !Row = memref<3xf32, strided<[1], offset: ?>>
    func.func @main() {
      %bytes = hal.interface.constant.load[0] : index
      %a = hal.interface.binding.subspan set(0) binding(0) type(storage_buffer) offset(%bytes) flags(ReadOnly) : !In
      %b = hal.interface.binding.subspan set(0) binding(1) type(storage_buffer) : memref<3xf32>
      %row = memref.subview %a[1, 0] [1, 3] [1, 1] : !In to !Row
      %base, %offset, %size, %stride = memref.extract_strided_metadata %row : !Row -> memref<f32>, index, index, index
      %again = memref.reinterpret_cast %base to offset: [%offset], sizes: [3], strides: [1] : memref<f32> to !Row
      linalg.copy ins(%again : !Row) outs(%b : memref<3xf32>)
      return
    }"""
    arguments = [np.arange(10, dtype=np.float32), np.int64(8)]
    for text in source, after(source, ResolveBufferDescriptors()), after(source, FlattenMemrefs()):
        assert_same(compiled(text, arguments)[:1], [[5, 6, 7]], text)
