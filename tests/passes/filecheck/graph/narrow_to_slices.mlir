// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --narrow-to-slices --simplify | filecheck %s

// CHECK-LABEL: func @last_row
// CHECK: tensor.extract_slice %x[7, 0]
// CHECK: arith.mulf
func.func @last_row(%x: tensor<8x8xf32>, %y: tensor<8x8xf32>) -> (tensor<1x8xf32>, tensor<8x8xf32>) {
  %p = linalg.matmul ins(%x, %x : tensor<8x8xf32>, tensor<8x8xf32>) outs(%y : tensor<8x8xf32>) -> tensor<8x8xf32>
  %r = tensor.extract_slice %p[7, 0] [1, 8] [1, 1] : tensor<8x8xf32> to tensor<1x8xf32>
  return %r, %y : tensor<1x8xf32>, tensor<8x8xf32>
}

// CHECK-LABEL: func @all_is_used
// CHECK: ins(%x, %x :
func.func @all_is_used(%x: tensor<8x8xf32>, %y: tensor<8x8xf32>) -> (tensor<1x8xf32>, tensor<8x8xf32>) {
  %p = linalg.matmul ins(%x, %x : tensor<8x8xf32>, tensor<8x8xf32>) outs(%y : tensor<8x8xf32>) -> tensor<8x8xf32>
  %r = tensor.extract_slice %p[7, 0] [1, 8] [1, 1] : tensor<8x8xf32> to tensor<1x8xf32>
  return %r, %p : tensor<1x8xf32>, tensor<8x8xf32>
}
