// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --convert-elementwise-to-linalg --drop-unit-dims --assign-layouts --materialize-layouts | filecheck %s

// CHECK-LABEL: func @small_image
// CHECK: arith.mulf
// CHECK: -> tensor<3x3x16xf32>
func.func @small_image(%x: tensor<1x4x5x5xf32>, %w: tensor<16x4x3x3xf32>) -> tensor<1x16x3x3xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x16x3x3xf32>
  %r = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x4x5x5xf32>, tensor<16x4x3x3xf32>) outs(%zeros : tensor<1x16x3x3xf32>) -> tensor<1x16x3x3xf32>
  return %r : tensor<1x16x3x3xf32>
}

// CHECK-LABEL: func @few_filters
// CHECK-NOT: tensor<32x32x2xf32>
func.func @few_filters(%x: tensor<1x4x34x34xf32>, %w: tensor<2x4x3x3xf32>) -> tensor<1x2x32x32xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x2x32x32xf32>
  %r = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x4x34x34xf32>, tensor<2x4x3x3xf32>) outs(%zeros : tensor<1x2x32x32xf32>) -> tensor<1x2x32x32xf32>
  return %r : tensor<1x2x32x32xf32>
}
