// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --decompose-softmax --canonicalize-generics --find-attention | filecheck %s

// CHECK-LABEL: func @found
// CHECK-NOT: linalg.generic
// CHECK: tw.attention
// CHECK: weight {
// CHECK: arith.divf
// CHECK: result {
func.func @found(%q: tensor<96x16xf32>, %k: tensor<16x960xf32>, %v: tensor<960x8xf32>) -> tensor<96x8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<96x960xf32>
  %s = linalg.matmul ins(%q, %k : tensor<96x16xf32>, tensor<16x960xf32>) outs(%zeros : tensor<96x960xf32>) -> tensor<96x960xf32>
  %p = linalg.softmax dimension(1) ins(%s : tensor<96x960xf32>) outs(%zeros : tensor<96x960xf32>) -> tensor<96x960xf32>
  %start = arith.constant dense<0.0> : tensor<96x8xf32>
  %o = linalg.matmul ins(%p, %v : tensor<96x960xf32>, tensor<960x8xf32>) outs(%start : tensor<96x8xf32>) -> tensor<96x8xf32>
  return %o : tensor<96x8xf32>
}

// CHECK-LABEL: func @weights_are_wanted
// CHECK-NOT: tw.attention
func.func @weights_are_wanted(%q: tensor<96x16xf32>, %k: tensor<16x960xf32>, %v: tensor<960x8xf32>) -> (tensor<96x8xf32>, tensor<96x960xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<96x960xf32>
  %s = linalg.matmul ins(%q, %k : tensor<96x16xf32>, tensor<16x960xf32>) outs(%zeros : tensor<96x960xf32>) -> tensor<96x960xf32>
  %p = linalg.softmax dimension(1) ins(%s : tensor<96x960xf32>) outs(%zeros : tensor<96x960xf32>) -> tensor<96x960xf32>
  %start = arith.constant dense<0.0> : tensor<96x8xf32>
  %o = linalg.matmul ins(%p, %v : tensor<96x960xf32>, tensor<960x8xf32>) outs(%start : tensor<96x8xf32>) -> tensor<96x8xf32>
  return %o, %p : tensor<96x8xf32>, tensor<96x960xf32>
}
