// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --linalg-generalize-named-ops --convert-elementwise-to-linalg --find-quantized | filecheck %s

// Eight codes of four bits fill a word.
// CHECK-LABEL: func @weights_only
// CHECK: tensor<2x1xi32>
// CHECK: tw.subtotal
func.func @weights_only(%x: tensor<3x8xf32>, %y: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %codes = arith.constant dense<[[1, 2], [3, 4], [5, 6], [7, -8], [1, 2], [3, 4], [5, 6], [7, -8]]> : tensor<8x2xi8>
  %scale = arith.constant dense<0.5> : tensor<8x2xf32>
  %levels = arith.sitofp %codes : tensor<8x2xi8> to tensor<8x2xf32>
  %w = arith.mulf %levels, %scale : tensor<8x2xf32>
  %r = linalg.matmul ins(%x, %w : tensor<3x8xf32>, tensor<8x2xf32>) outs(%y : tensor<3x2xf32>) -> tensor<3x2xf32>
  return %r : tensor<3x2xf32>
}

// CHECK-LABEL: func @both
// CHECK: arith.muli
// CHECK: arith.sitofp {{.*}} : i32 to f32
func.func @both(%a: tensor<8x8xi8>, %y: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %x = arith.sitofp %a : tensor<8x8xi8> to tensor<8x8xf32>
  %r = linalg.matmul ins(%x, %x : tensor<8x8xf32>, tensor<8x8xf32>) outs(%y : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// CHECK-LABEL: func @long_sum
// CHECK-NOT: arith.muli
func.func @long_sum(%a: tensor<8x?xi8>, %b: tensor<?x8xi8>, %y: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %x = arith.sitofp %a : tensor<8x?xi8> to tensor<8x?xf32>
  %w = arith.sitofp %b : tensor<?x8xi8> to tensor<?x8xf32>
  // expected-remark @below {{its sum might not fit in 32 bits}}
  %r = linalg.matmul ins(%x, %w : tensor<8x?xf32>, tensor<?x8xf32>) outs(%y : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}
