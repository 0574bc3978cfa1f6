// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --call-microkernels | filecheck %s

// CHECK-LABEL: func @product
// CHECK: call @tw_matmul_f32_f32_f32
func.func @product(%a: memref<8x4xf32>, %b: memref<4x6xf32>, %c: memref<8x6xf32>) {
  linalg.matmul ins(%a, %b : memref<8x4xf32>, memref<4x6xf32>) outs(%c : memref<8x6xf32>)
  return
}

// CHECK-LABEL: func @no_contraction
// CHECK-NEXT: linalg.generic
func.func @no_contraction(%x: memref<8xf32>, %y: memref<8xf32>) {
  linalg.add ins(%x, %x : memref<8xf32>, memref<8xf32>) outs(%y : memref<8xf32>)
  return
}
