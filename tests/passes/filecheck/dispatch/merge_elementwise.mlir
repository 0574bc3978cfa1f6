// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --canonicalize-generics --form-dispatches --merge-elementwise | filecheck %s

// CHECK-LABEL: func @both_returned
// CHECK: math.exp
// CHECK-NEXT: math.tanh
func.func @both_returned(%x: tensor<8x8xf32>) -> (tensor<8x8xf32>, tensor<8x8xf32>) {
  %h = math.exp %x : tensor<8x8xf32>
  %y = math.tanh %h : tensor<8x8xf32>
  return %h, %y : tensor<8x8xf32>, tensor<8x8xf32>
}

// CHECK-LABEL: func @other_shapes
// CHECK: math.exp
// CHECK-NEXT: linalg.yield
func.func @other_shapes(%x: tensor<8x8xf32>, %z: tensor<8xf32>) -> (tensor<8x8xf32>, tensor<8xf32>) {
  %h = math.exp %x : tensor<8x8xf32>
  %y = math.tanh %z : tensor<8xf32>
  return %h, %y : tensor<8x8xf32>, tensor<8xf32>
}
