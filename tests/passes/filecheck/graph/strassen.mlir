// RUN: tilewright opt %s --verify-diagnostics --cpu=znver3 --threads=2 --linalg-generalize-named-ops --strassen | filecheck %s

// CHECK-LABEL: func @large
// CHECK: tensor<7x32x512xf32>, tensor<7x512x1024xf32>) outs(%{{.*}} : tensor<7x32x1024xf32>)
func.func @large(%x: tensor<64x1024xf32>) -> tensor<64x2048xf32> {
  %w = arith.constant dense<0.5> : tensor<1024x2048xf32>
  %zeros = arith.constant dense<0.0> : tensor<64x2048xf32>
  %r = linalg.matmul ins(%x, %w : tensor<64x1024xf32>, tensor<1024x2048xf32>) outs(%zeros : tensor<64x2048xf32>) -> tensor<64x2048xf32>
  return %r : tensor<64x2048xf32>
}

// CHECK-LABEL: func @few_rows
// CHECK-NOT: tensor<7x
func.func @few_rows(%x: tensor<4x1024xf32>) -> tensor<4x2048xf32> {
  %w = arith.constant dense<0.5> : tensor<1024x2048xf32>
  %zeros = arith.constant dense<0.0> : tensor<4x2048xf32>
  // expected-remark @below {{the sums would take about as long as the eighth product}}
  %r = linalg.matmul ins(%x, %w : tensor<4x1024xf32>, tensor<1024x2048xf32>) outs(%zeros : tensor<4x2048xf32>) -> tensor<4x2048xf32>
  return %r : tensor<4x2048xf32>
}
