// RUN: tilewright opt %s --verify-diagnostics --fuse-multiply-add | filecheck %s

#sum = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]}

// CHECK-LABEL: func @running_sum
// CHECK: math.fma %{{.*}}, %b, %
func.func @running_sum(%x: tensor<8xf32>, %b: f32, %start: tensor<f32>) -> tensor<f32> {
  %r = linalg.generic #sum ins(%x : tensor<8xf32>) outs(%start : tensor<f32>) {
  ^bb0(%a: f32, %sum: f32):
    %p = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %p : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  return %r : tensor<f32>
}

// CHECK-LABEL: func @shared
// CHECK-NOT: math.fma
func.func @shared(%x: tensor<8xf32>, %b: f32, %start: tensor<f32>) -> tensor<f32> {
  %r = linalg.generic #sum ins(%x : tensor<8xf32>) outs(%start : tensor<f32>) {
  ^bb0(%a: f32, %sum: f32):
    // expected-remark @below {{its other users see it rounded}}
    %p = arith.mulf %a, %b {tw.shared_product} : f32
    %next = arith.addf %sum, %p : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  return %r : tensor<f32>
}

// CHECK-LABEL: func @no_sum
// CHECK-NOT: math.fma
func.func @no_sum(%a: f32, %b: f32, %c: f32) -> f32 {
  %p = arith.mulf %a, %b : f32
  %r = arith.addf %c, %p : f32
  return %r : f32
}
