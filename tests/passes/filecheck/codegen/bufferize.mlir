// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --decompose-softmax --canonicalize-generics --form-dispatches --build-host-program --simplify --bind-workspace --bufferize-dispatches | filecheck %s

// The result goes straight into its binding. The exponentials, which are not stored, get a local buffer.
// CHECK-LABEL: func private @main_dispatch
// CHECK-NOT: tensor
// CHECK: memref.alloc() : memref<4x1024xf32>
// CHECK-NOT: memref.copy
// CHECK: func @main(
func.func @main(%x: tensor<4x1024xf32>) -> tensor<4x1024xf32> {
  %r = linalg.softmax dimension(1) ins(%x : tensor<4x1024xf32>) outs(%x : tensor<4x1024xf32>) -> tensor<4x1024xf32>
  return %r : tensor<4x1024xf32>
}
