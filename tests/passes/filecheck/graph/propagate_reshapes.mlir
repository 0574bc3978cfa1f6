// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --lower-reshapes --simplify --propagate-reshapes --simplify | filecheck %s

// CHECK-LABEL: func @between
// CHECK: flow.tensor.reshape %x
// CHECK: math.exp
// CHECK-NOT: reshape
func.func @between(%x: tensor<24xf32>) -> tensor<4x6xf32> {
  %e = math.exp %x : tensor<24xf32>
  %m = tensor.expand_shape %e [[0, 1]] output_shape [4, 6] : tensor<24xf32> into tensor<4x6xf32>
  %r = math.tanh %m : tensor<4x6xf32>
  return %r : tensor<4x6xf32>
}

// CHECK-LABEL: func @stored_anyway
// CHECK: math.exp
// CHECK: flow.tensor.reshape
// CHECK: math.tanh
func.func @stored_anyway(%x: tensor<24xf32>) -> (tensor<24xf32>, tensor<4x6xf32>) {
  %e = math.exp %x : tensor<24xf32>
  %m = tensor.expand_shape %e [[0, 1]] output_shape [4, 6] : tensor<24xf32> into tensor<4x6xf32>
  %r = math.tanh %m : tensor<4x6xf32>
  return %e, %r : tensor<24xf32>, tensor<4x6xf32>
}
