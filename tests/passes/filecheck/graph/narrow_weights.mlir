// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --linalg-generalize-named-ops --lower-tensors --fold-constants --narrow-weights=to=int4 | filecheck %s

// CHECK-LABEL: func @long_sum
// CHECK-DAG: tensor<32x4xi32>
// CHECK-DAG: tensor<32xbf16>
// CHECK: tw.dot "u4i8x4"
func.func @long_sum(%x: tensor<3x32xf32>, %y: tensor<3x32xf32>) -> tensor<3x32xf32> {
  %w = tensor.generate {
  ^bb0(%i: index, %j: index):
    %n = arith.index_cast %i : index to i32
    %f = arith.sitofp %n : i32 to f32
    tensor.yield %f : f32
  } : tensor<32x32xf32>
  %r = linalg.matmul ins(%x, %w : tensor<3x32xf32>, tensor<32x32xf32>) outs(%y : tensor<3x32xf32>) -> tensor<3x32xf32>
  return %r : tensor<3x32xf32>
}

// CHECK-LABEL: func @short_sum
// CHECK-NOT: tw.dot
func.func @short_sum(%x: tensor<3x8xf32>, %y: tensor<3x128xf32>) -> tensor<3x128xf32> {
  %w = tensor.generate {
  ^bb0(%i: index, %j: index):
    %n = arith.index_cast %i : index to i32
    %f = arith.sitofp %n : i32 to f32
    tensor.yield %f : f32
  } : tensor<8x128xf32>
  // expected-remark @below {{no dimension that is long enough for blocks}}
  %r = linalg.matmul ins(%x, %w : tensor<3x8xf32>, tensor<8x128xf32>) outs(%y : tensor<3x128xf32>) -> tensor<3x128xf32>
  return %r : tensor<3x128xf32>
}
