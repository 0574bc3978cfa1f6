// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --convert-elementwise-to-linalg --decompose-softmax --canonicalize-generics --form-dispatches --build-host-program --simplify --bind-workspace --bufferize-dispatches --select-strategy --prefetch-rows | filecheck %s

// CHECK-LABEL: func private @beyond_l2_dispatch
// CHECK: memref.prefetch
func.func @beyond_l2(%x: tensor<4096x1024xf32>) -> tensor<4096x1024xf32> {
  %r = linalg.softmax dimension(1) ins(%x : tensor<4096x1024xf32>) outs(%x : tensor<4096x1024xf32>) -> tensor<4096x1024xf32>
  return %r : tensor<4096x1024xf32>
}

// CHECK-LABEL: func private @within_l2_dispatch
// CHECK-NOT: memref.prefetch
func.func @within_l2(%x: tensor<4x1024xf32>) -> tensor<4x1024xf32> {
  %r = linalg.softmax dimension(1) ins(%x : tensor<4x1024xf32>) outs(%x : tensor<4x1024xf32>) -> tensor<4x1024xf32>
  return %r : tensor<4x1024xf32>
}
