// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --canonicalize-generics --fold-scales --remove-unused | filecheck %s

// CHECK-LABEL: func @doubled
// CHECK: dense<{{.*}}2.0{{.*}}4.0{{.*}}6.0{{.*}}8.0
// CHECK: arith.addf
// CHECK-NOT: arith.mulf
func.func @doubled(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %scale = arith.constant dense<2.0> : tensor<2x2xf32>
  %p = linalg.matmul ins(%x, %w : tensor<2x2xf32>, tensor<2x2xf32>) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  %r = arith.mulf %p, %scale : tensor<2x2xf32>
  return %r : tensor<2x2xf32>
}

// CHECK-LABEL: func @overflows
// CHECK-COUNT-2: arith.mulf
func.func @overflows(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %scale = arith.constant dense<3.0e38> : tensor<2x2xf32>
  // expected-remark @below {{scaling its weights would overflow}}
  %p = linalg.matmul ins(%x, %w : tensor<2x2xf32>, tensor<2x2xf32>) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  %r = arith.mulf %p, %scale : tensor<2x2xf32>
  return %r : tensor<2x2xf32>
}
