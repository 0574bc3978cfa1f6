// RUN: tilewright opt %s --verify-diagnostics --cpu=znver3 --threads=2 --winograd-gradients | filecheck %s

// CHECK-LABEL: func @many_channels
// CHECK: tensor<6x6x64x64xf32>
func.func @many_channels(%x: tensor<34x34x64xf32>, %d: tensor<32x32x64xf32>) -> tensor<3x3x64x64xf32> {
  %zeros = arith.constant dense<0.0> : tensor<3x3x64x64xf32>
  %g = linalg.generic {indexing_maps = [affine_map<(i, j, c, f, h, w) -> (h + i, w + j, c)>, affine_map<(i, j, c, f, h, w) -> (h, w, f)>, affine_map<(i, j, c, f, h, w) -> (i, j, c, f)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction", "reduction"]}
      ins(%x, %d : tensor<34x34x64xf32>, tensor<32x32x64xf32>) outs(%zeros : tensor<3x3x64x64xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %sum, %p : f32
    linalg.yield %s : f32
  } -> tensor<3x3x64x64xf32>
  return %g : tensor<3x3x64x64xf32>
}

// CHECK-LABEL: func @few_channels
// CHECK-NOT: 6x6x
func.func @few_channels(%x: tensor<34x34x3xf32>, %d: tensor<32x32x64xf32>) -> tensor<3x3x3x64xf32> {
  %zeros = arith.constant dense<0.0> : tensor<3x3x3x64xf32>
  // expected-remark @below {{its transforms would take about as long as they save}}
  %g = linalg.generic {indexing_maps = [affine_map<(i, j, c, f, h, w) -> (h + i, w + j, c)>, affine_map<(i, j, c, f, h, w) -> (h, w, f)>, affine_map<(i, j, c, f, h, w) -> (i, j, c, f)>], iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction", "reduction"]}
      ins(%x, %d : tensor<34x34x3xf32>, tensor<32x32x64xf32>) outs(%zeros : tensor<3x3x3x64xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %sum, %p : f32
    linalg.yield %s : f32
  } -> tensor<3x3x3x64xf32>
  return %g : tensor<3x3x3x64xf32>
}
