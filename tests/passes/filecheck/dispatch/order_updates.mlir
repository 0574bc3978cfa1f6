// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --canonicalize-generics --order-updates | filecheck %s

// CHECK-LABEL: func @reads_the_old_value
// CHECK: math.exp
// CHECK: tensor.insert_slice
func.func @reads_the_old_value(%state: memref<8x8xf32> {llvm.noalias}, %row: tensor<1x8xf32>) -> tensor<8x8xf32> {
  %old = bufferization.to_tensor %state : memref<8x8xf32> to tensor<8x8xf32>
  %new = tensor.insert_slice %row into %old[0, 0] [1, 8] [1, 1] : tensor<1x8xf32> into tensor<8x8xf32>
  %e = math.exp %old : tensor<8x8xf32>
  bufferization.materialize_in_destination %new in writable %state : (tensor<8x8xf32>, memref<8x8xf32>) -> ()
  return %e : tensor<8x8xf32>
}

// CHECK-LABEL: func @reads_the_new_value
// CHECK: tensor.insert_slice
// CHECK: math.exp
func.func @reads_the_new_value(%state: memref<8x8xf32> {llvm.noalias}, %row: tensor<1x8xf32>) -> tensor<8x8xf32> {
  %old = bufferization.to_tensor %state : memref<8x8xf32> to tensor<8x8xf32>
  %new = tensor.insert_slice %row into %old[0, 0] [1, 8] [1, 1] : tensor<1x8xf32> into tensor<8x8xf32>
  %e = math.exp %new : tensor<8x8xf32>
  bufferization.materialize_in_destination %new in writable %state : (tensor<8x8xf32>, memref<8x8xf32>) -> ()
  return %e : tensor<8x8xf32>
}
