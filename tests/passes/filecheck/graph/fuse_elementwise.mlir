// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --fuse-elementwise --remove-unused | filecheck %s

// CHECK-LABEL: func @chain
// CHECK: math.exp
// CHECK-NEXT: arith.addf
// CHECK-NOT: linalg.generic
func.func @chain(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %e = math.exp %x : tensor<8xf32>
  %s = arith.addf %e, %y : tensor<8xf32>
  return %s : tensor<8xf32>
}

// CHECK-LABEL: func @read_many_times
// CHECK: math.exp
// CHECK-NEXT: linalg.yield
func.func @read_many_times(%x: tensor<8x8xf32>, %y: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-remark @below {{its consumer reads each element more than once}}
  %e = math.exp %x : tensor<8x8xf32>
  %p = linalg.matmul ins(%e, %y : tensor<8x8xf32>, tensor<8x8xf32>) outs(%y : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %p : tensor<8x8xf32>
}
