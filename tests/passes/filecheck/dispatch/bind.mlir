// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --canonicalize-generics --form-dispatches --build-host-program --simplify --plan-memory --deduplicate-dispatches --bind-workspace --simplify | filecheck %s

// The offsets of the first two intermediates differ between calls. Those of %x never do, and are not passed.
// CHECK-LABEL: func @main(
// CHECK: %[[W:.*]] = tw.workspace
// CHECK: hal.dispatch @main_dispatch_0 bindings({{.*}}%[[W]]{{.*}}) constants(%{{[^,]*}}, %{{[^,]*}} : index, index)
func.func @main(%x: tensor<8x8xf32>, %y: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<8x8xf32>
  %p = linalg.matmul ins(%y, %x : tensor<8x8xf32>, tensor<8x8xf32>) outs(%zeros : tensor<8x8xf32>) -> tensor<8x8xf32>
  %q = linalg.matmul ins(%p, %x : tensor<8x8xf32>, tensor<8x8xf32>) outs(%zeros : tensor<8x8xf32>) -> tensor<8x8xf32>
  %r = linalg.matmul ins(%q, %x : tensor<8x8xf32>, tensor<8x8xf32>) outs(%zeros : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}
