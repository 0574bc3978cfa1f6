// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --vmvx-select-kernels | filecheck %s

// Nothing is declined: what no other kernel takes goes to the plainest.
// CHECK-LABEL: func @main
// CHECK: vmvx.microkernel "reduce"
// CHECK: vmvx.microkernel "elementwise"
func.func @main(%x: memref<8x4xf32>, %y: memref<8xf32>) {
  linalg.reduce { arith.addf } ins(%x : memref<8x4xf32>) outs(%y : memref<8xf32>) dimensions = [1]
  linalg.reduce { arith.subf } ins(%x : memref<8x4xf32>) outs(%y : memref<8xf32>) dimensions = [1]
  return
}
