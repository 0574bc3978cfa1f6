// RUN: tilewright opt %s --verify-diagnostics --update-through-views --simplify | filecheck %s

// CHECK-LABEL: func @put_back
// CHECK-NEXT: tensor.insert_slice %row into %cache[5, 0]
func.func @put_back(%cache: tensor<8x8xf32>, %row: tensor<1x8xf32>) -> tensor<8x8xf32> {
  %part = tensor.extract_slice %cache[4, 0] [4, 8] [1, 1] : tensor<8x8xf32> to tensor<4x8xf32>
  %new = tensor.insert_slice %row into %part[1, 0] [1, 8] [1, 1] : tensor<1x8xf32> into tensor<4x8xf32>
  %r = tensor.insert_slice %new into %cache[4, 0] [4, 8] [1, 1] : tensor<4x8xf32> into tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// CHECK-LABEL: func @put_elsewhere
// CHECK: tensor.insert_slice %new into %cache[0, 0]
func.func @put_elsewhere(%cache: tensor<8x8xf32>, %row: tensor<1x8xf32>) -> tensor<8x8xf32> {
  %part = tensor.extract_slice %cache[4, 0] [4, 8] [1, 1] : tensor<8x8xf32> to tensor<4x8xf32>
  %new = tensor.insert_slice %row into %part[1, 0] [1, 8] [1, 1] : tensor<1x8xf32> into tensor<4x8xf32>
  %r = tensor.insert_slice %new into %cache[0, 0] [4, 8] [1, 1] : tensor<4x8xf32> into tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}
