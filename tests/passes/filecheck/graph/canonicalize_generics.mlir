// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --canonicalize-generics | filecheck %s

// CHECK-LABEL: func @same_input_twice
// CHECK: ins(%x : tensor<8xf32>)
func.func @same_input_twice(%x: tensor<8xf32>) -> tensor<8xf32> {
  %r = arith.mulf %x, %x : tensor<8xf32>
  return %r : tensor<8xf32>
}

// CHECK-LABEL: func @plain_copy
// CHECK-NEXT: return %x
func.func @plain_copy(%x: tensor<8x8xf32>, %y: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %r = linalg.copy ins(%x : tensor<8x8xf32>) outs(%y : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// CHECK-LABEL: func @transpose_is_no_copy
// CHECK: linalg.generic
func.func @transpose_is_no_copy(%x: tensor<8x8xf32>, %y: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %r = linalg.transpose ins(%x : tensor<8x8xf32>) outs(%y : tensor<8x8xf32>) permutation = [1, 0]
  return %r : tensor<8x8xf32>
}
