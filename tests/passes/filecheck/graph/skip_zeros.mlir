// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --skip-inserted-zeros --simplify | filecheck %s

// CHECK-LABEL: func @two_phases
// CHECK: tensor.insert_slice {{.*}}[0] [5] [2] : tensor<5xf32> into tensor<10xf32>
// CHECK: tensor.insert_slice {{.*}}[1] [5] [2] : tensor<5xf32> into tensor<10xf32>
func.func @two_phases(%x: tensor<5xf32>) -> tensor<10xf32> {
  %w = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %zeros = arith.constant dense<0.0> : tensor<11xf32>
  %start = arith.constant dense<0.0> : tensor<10xf32>
  %z = tensor.insert_slice %x into %zeros[1] [5] [2] : tensor<5xf32> into tensor<11xf32>
  %r = linalg.conv_1d ins(%z, %w : tensor<11xf32>, tensor<2xf32>) outs(%start : tensor<10xf32>) -> tensor<10xf32>
  return %r : tensor<10xf32>
}

// CHECK-LABEL: func @unknown_weights
// CHECK: ins(%z, %w
func.func @unknown_weights(%x: tensor<5xf32>, %w: tensor<2xf32>) -> tensor<10xf32> {
  %zeros = arith.constant dense<0.0> : tensor<11xf32>
  %start = arith.constant dense<0.0> : tensor<10xf32>
  %z = tensor.insert_slice %x into %zeros[1] [5] [2] : tensor<5xf32> into tensor<11xf32>
  // expected-remark @below {{its weights may be infinite}}
  %r = linalg.conv_1d ins(%z, %w : tensor<11xf32>, tensor<2xf32>) outs(%start : tensor<10xf32>) -> tensor<10xf32>
  return %r : tensor<10xf32>
}
