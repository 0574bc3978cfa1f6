// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --convert-elementwise-to-linalg --pack-weights | filecheck %s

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
