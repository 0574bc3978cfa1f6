// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --convert-elementwise-to-linalg --assign-layouts=of=weights --materialize-layouts | filecheck %s

// CHECK-LABEL: func @constant
// CHECK: ins(%x, %{{.*}} : tensor<16x32xf32>, tensor<4x32x16xf32>)
func.func @constant(%x: tensor<16x32xf32>, %y: tensor<16x64xf32>) -> tensor<16x64xf32> {
  %w = arith.constant dense<2.0> : tensor<32x64xf32>
  %r = linalg.matmul ins(%x, %w : tensor<16x32xf32>, tensor<32x64xf32>) outs(%y : tensor<16x64xf32>) -> tensor<16x64xf32>
  return %r : tensor<16x64xf32>
}

// CHECK-LABEL: func @argument
// CHECK: ins(%x, %w :
func.func @argument(%x: tensor<16x32xf32>, %w: tensor<32x64xf32>, %y: tensor<16x64xf32>) -> tensor<16x64xf32> {
  %r = linalg.matmul ins(%x, %w : tensor<16x32xf32>, tensor<32x64xf32>) outs(%y : tensor<16x64xf32>) -> tensor<16x64xf32>
  return %r : tensor<16x64xf32>
}

// CHECK-LABEL: func @in_a_loop
// CHECK: %[[PANELS:.*]] = linalg.generic {{.*}} ins(%w : tensor<64x64xf32>) outs(%{{.*}} : tensor<4x64x16xf32>)
// CHECK: scf.for
// CHECK: ins(%h, %[[PANELS]] :
func.func @in_a_loop(%x: tensor<16x64xf32>, %w: tensor<64x64xf32>, %n: index) -> tensor<16x64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%h = %x) -> tensor<16x64xf32> {
    %next = linalg.matmul ins(%h, %w : tensor<16x64xf32>, tensor<64x64xf32>) outs(%x : tensor<16x64xf32>) -> tensor<16x64xf32>
    scf.yield %next : tensor<16x64xf32>
  }
  return %r : tensor<16x64xf32>
}
