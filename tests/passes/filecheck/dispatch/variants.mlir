// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --canonicalize-generics --simplify --hoist-sizes --form-dispatches --build-host-program --simplify --add-size-variants | filecheck %s

// CHECK: func private @rows_dispatch_0.rows_2(
// CHECK: tw.rows = 2
// CHECK-LABEL: func @rows(
// CHECK: scf.if
// CHECK-NEXT: hal.dispatch @rows_dispatch_0.rows_2
// CHECK: scf.if
// CHECK-NEXT: hal.dispatch @rows_dispatch_0.rows_11
// CHECK-NEXT: else
// CHECK-NEXT: hal.dispatch @rows_dispatch_0 bindings
func.func @rows(%a: tensor<?x8xf32>, %b: tensor<8x8xf32>, %c: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<?x8xf32>, tensor<8x8xf32>) outs(%c : tensor<?x8xf32>) -> tensor<?x8xf32>
  return %r : tensor<?x8xf32>
}

// CHECK-NOT: tw.rows
// CHECK-LABEL: func @batch(
// CHECK-NOT: scf.if
func.func @batch(%a: tensor<4x?x8xf32>, %b: tensor<4x8x8xf32>, %c: tensor<4x?x8xf32>) -> tensor<4x?x8xf32> {
  // expected-remark @+1 {{one schedule serves any number of rows}}
  %r = linalg.batch_matmul ins(%a, %b : tensor<4x?x8xf32>, tensor<4x8x8xf32>) outs(%c : tensor<4x?x8xf32>) -> tensor<4x?x8xf32>
  return %r : tensor<4x?x8xf32>
}
