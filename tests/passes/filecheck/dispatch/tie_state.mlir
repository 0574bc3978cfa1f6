// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --canonicalize-generics --materialize-copies --form-dispatches --tie-state | filecheck %s

// CHECK-LABEL: func @one_row
// CHECK: materialize_in_destination {{.*}}tw.in_place
func.func @one_row(%state: memref<8x8xf32> {llvm.noalias}, %row: tensor<1x8xf32>) -> tensor<8x8xf32> {
  %old = bufferization.to_tensor %state : memref<8x8xf32> to tensor<8x8xf32>
  %new = tensor.insert_slice %row into %old[0, 0] [1, 8] [1, 1] : tensor<1x8xf32> into tensor<8x8xf32>
  %e = math.exp %new : tensor<8x8xf32>
  bufferization.materialize_in_destination %new in writable %state : (tensor<8x8xf32>, memref<8x8xf32>) -> ()
  return %e : tensor<8x8xf32>
}

// CHECK-LABEL: func @old_value_is_returned
// CHECK-NOT: materialize_in_destination {{.*}}tw.in_place
func.func @old_value_is_returned(%state: memref<8x8xf32> {llvm.noalias}, %row: tensor<1x8xf32>) -> tensor<8x8xf32> {
  %old = bufferization.to_tensor %state : memref<8x8xf32> to tensor<8x8xf32>
  %new = tensor.insert_slice %row into %old[0, 0] [1, 8] [1, 1] : tensor<1x8xf32> into tensor<8x8xf32>
  // expected-remark @below {{tie-state leaves}}
  bufferization.materialize_in_destination %new in writable %state : (tensor<8x8xf32>, memref<8x8xf32>) -> ()
  return %old : tensor<8x8xf32>
}
