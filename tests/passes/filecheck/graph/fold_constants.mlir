// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --fold-constants --remove-unused | filecheck %s

// CHECK-LABEL: func @sum
// CHECK-NEXT: arith.constant dense<[2, 4, 6]>
// CHECK-NEXT: return
func.func @sum() -> tensor<3xi32> {
  %c = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  %r = arith.addi %c, %c : tensor<3xi32>
  return %r : tensor<3xi32>
}

// CHECK-LABEL: func @broadcast
// CHECK: linalg.generic
func.func @broadcast() -> tensor<900x3xi32> {
  %c = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  %e = tensor.empty() : tensor<900x3xi32>
  // expected-remark @below {{its result is larger than the constants it is made from}}
  %r = linalg.broadcast ins(%c : tensor<3xi32>) outs(%e : tensor<900x3xi32>) dimensions = [0]
  return %r : tensor<900x3xi32>
}
