// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --canonicalize-generics --avoid-divisions | filecheck %s

// CHECK-LABEL: func @power_of_two
// CHECK: arith.constant {{0.125|1.25}}
// CHECK-NEXT: arith.mulf
func.func @power_of_two(%x: tensor<8xf32>) -> tensor<8xf32> {
  %c = arith.constant dense<8.0> : tensor<8xf32>
  %r = arith.divf %x, %c : tensor<8xf32>
  return %r : tensor<8xf32>
}

// CHECK-LABEL: func @inexact_reciprocal
// CHECK: arith.divf
func.func @inexact_reciprocal(%x: tensor<8xf32>) -> tensor<8xf32> {
  %c = arith.constant dense<3.0> : tensor<8xf32>
  %r = arith.divf %x, %c : tensor<8xf32>
  return %r : tensor<8xf32>
}
