// RUN: tilewright opt %s --verify-diagnostics --hoist-invariants | filecheck %s

#each = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

// CHECK-LABEL: func @costly
// CHECK: math.rsqrt
// CHECK-NEXT: linalg.yield
// CHECK-NEXT: -> tensor<64xf32>
func.func @costly(%x: tensor<64x64xf32>, %v: tensor<64xf32>) -> tensor<64x64xf32> {
  %r = linalg.generic {indexing_maps = [#row, #each], iterator_types = ["parallel", "parallel"]}
      ins(%v : tensor<64xf32>) outs(%x : tensor<64x64xf32>) {
  ^bb0(%a: f32, %b: f32):
    %k = math.rsqrt %a : f32
    %y = arith.mulf %b, %k : f32
    linalg.yield %y : f32
  } -> tensor<64x64xf32>
  return %r : tensor<64x64xf32>
}

// CHECK-LABEL: func @cheap
// CHECK: arith.negf
// CHECK-NEXT: arith.mulf
func.func @cheap(%x: tensor<64x64xf32>, %v: tensor<64xf32>) -> tensor<64x64xf32> {
  %r = linalg.generic {indexing_maps = [#row, #each], iterator_types = ["parallel", "parallel"]}
      ins(%v : tensor<64xf32>) outs(%x : tensor<64x64xf32>) {
  ^bb0(%a: f32, %b: f32):
    %k = arith.negf %a : f32
    %y = arith.mulf %b, %k : f32
    linalg.yield %y : f32
  } -> tensor<64x64xf32>
  return %r : tensor<64x64xf32>
}
