// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --decompose-softmax --canonicalize-generics --form-dispatches --build-host-program --simplify --bind-workspace --bufferize-dispatches --merge-contiguous-loops | filecheck %s

// CHECK-LABEL: func private @contiguous_dispatch
// CHECK: linalg.generic {{.*}} memref<24xf32>
func.func @contiguous(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %r = math.exp %x : tensor<4x6xf32>
  return %r : tensor<4x6xf32>
}

// CHECK-LABEL: func private @transposed_dispatch
// CHECK: iterator_types = ["parallel", "parallel"]
func.func @transposed(%x: tensor<4x6xf32>, %y: tensor<6x4xf32>) -> tensor<6x4xf32> {
  %r = linalg.transpose ins(%x : tensor<4x6xf32>) outs(%y : tensor<6x4xf32>) permutation = [1, 0]
  return %r : tensor<6x4xf32>
}
