// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --drop-unit-dims | filecheck %s

// CHECK-LABEL: func @units
// CHECK: ins(%{{.*}} : tensor<8xf32>)
func.func @units(%x: tensor<1x8x1xf32>) -> tensor<1x8x1xf32> {
  %r = math.exp %x : tensor<1x8x1xf32>
  return %r : tensor<1x8x1xf32>
}

// CHECK-LABEL: func @may_be_longer
// CHECK-NOT: reshape
func.func @may_be_longer(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %r = math.exp %x : tensor<?x8xf32>
  return %r : tensor<?x8xf32>
}
