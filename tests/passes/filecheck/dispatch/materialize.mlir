// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --materialize-copies | filecheck %s

// CHECK-LABEL: func @returned
// CHECK: linalg.generic {{.*}} ins(%s :
func.func @returned(%x: tensor<8xf32>) -> tensor<4xf32> {
  %s = tensor.extract_slice %x[2] [4] [1] : tensor<8xf32> to tensor<4xf32>
  return %s : tensor<4xf32>
}

// CHECK-LABEL: func @read_in_place
// CHECK: ins(%s :
// CHECK: math.exp
// CHECK-NOT: linalg.generic
func.func @read_in_place(%x: tensor<8xf32>) -> tensor<4xf32> {
  %s = tensor.extract_slice %x[2] [4] [1] : tensor<8xf32> to tensor<4xf32>
  %r = math.exp %s : tensor<4xf32>
  return %r : tensor<4xf32>
}
