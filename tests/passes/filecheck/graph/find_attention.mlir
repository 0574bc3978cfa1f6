// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --convert-elementwise-to-linalg --decompose-softmax --canonicalize-generics --fuse-elementwise --canonicalize-generics --find-attention | filecheck %s

// CHECK-LABEL: func @attention
// CHECK: tw.attention
func.func @attention(%q: tensor<32x32xf32>, %k: tensor<32x32xf32>, %v: tensor<32x32xf32>) -> (tensor<32x32xf32>, tensor<32x32xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<32x32xf32>
  %s = linalg.matmul ins(%q, %k : tensor<32x32xf32>, tensor<32x32xf32>) outs(%zeros : tensor<32x32xf32>) -> tensor<32x32xf32>
  %p = linalg.softmax dimension(1) ins(%s : tensor<32x32xf32>) outs(%zeros : tensor<32x32xf32>) -> tensor<32x32xf32>
  %o = linalg.matmul ins(%p, %v : tensor<32x32xf32>, tensor<32x32xf32>) outs(%zeros : tensor<32x32xf32>) -> tensor<32x32xf32>
  return %o, %q : tensor<32x32xf32>, tensor<32x32xf32>
}

// CHECK-LABEL: func @returns_its_weights
// CHECK-NOT: tw.attention
func.func @returns_its_weights(%q: tensor<32x32xf32>, %k: tensor<32x32xf32>, %v: tensor<32x32xf32>) -> (tensor<32x32xf32>, tensor<32x32xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<32x32xf32>
  %s = linalg.matmul ins(%q, %k : tensor<32x32xf32>, tensor<32x32xf32>) outs(%zeros : tensor<32x32xf32>) -> tensor<32x32xf32>
  %p = linalg.softmax dimension(1) ins(%s : tensor<32x32xf32>) outs(%zeros : tensor<32x32xf32>) -> tensor<32x32xf32>
  // expected-remark @below {{something else uses its scores}}
  %o = linalg.matmul ins(%p, %v : tensor<32x32xf32>, tensor<32x32xf32>) outs(%zeros : tensor<32x32xf32>) -> tensor<32x32xf32>
  return %o, %p : tensor<32x32xf32>, tensor<32x32xf32>
}
