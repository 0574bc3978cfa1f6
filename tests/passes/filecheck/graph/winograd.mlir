// RUN: tilewright opt %s --verify-diagnostics --cpu=znver3 --threads=2 --linalg-generalize-named-ops --convert-elementwise-to-linalg --drop-unit-dims --winograd | filecheck %s

// CHECK-LABEL: func @many_channels
// CHECK: tensor<8x8x6x6x64xf32>
func.func @many_channels(%x: tensor<1x64x34x34xf32>, %w: tensor<64x64x3x3xf32>) -> tensor<1x64x32x32xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x64x32x32xf32>
  %r = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x64x34x34xf32>, tensor<64x64x3x3xf32>) outs(%zeros : tensor<1x64x32x32xf32>) -> tensor<1x64x32x32xf32>
  return %r : tensor<1x64x32x32xf32>
}

// CHECK-LABEL: func @few_channels
// CHECK-NOT: x6x6x
func.func @few_channels(%x: tensor<1x3x34x34xf32>, %w: tensor<64x3x3x3xf32>) -> tensor<1x64x32x32xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x64x32x32xf32>
  // expected-remark @below {{its transforms would take about as long as they save}}
  %r = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x3x34x34xf32>, tensor<64x3x3x3xf32>) outs(%zeros : tensor<1x64x32x32xf32>) -> tensor<1x64x32x32xf32>
  return %r : tensor<1x64x32x32xf32>
}
