// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --convert-elementwise-to-linalg --prepare-operands | filecheck %s

// CHECK-LABEL: func @words
// CHECK-COUNT-2: tw.panel
// CHECK: tw.dot "i16x2"
func.func @words(%x: tensor<16x32xi8>, %w: tensor<32x64xi8>, %y: tensor<16x64xi32>) -> tensor<16x64xi32> {
  %r = linalg.matmul ins(%x, %w : tensor<16x32xi8>, tensor<32x64xi8>) outs(%y : tensor<16x64xi32>) -> tensor<16x64xi32>
  return %r : tensor<16x64xi32>
}

// CHECK-LABEL: func @nothing_to_convert
// CHECK-NOT: tw.panel
func.func @nothing_to_convert(%x: tensor<16x32xf32>, %w: tensor<32x64xf32>, %y: tensor<16x64xf32>) -> tensor<16x64xf32> {
  %r = linalg.matmul ins(%x, %w : tensor<16x32xf32>, tensor<32x64xf32>) outs(%y : tensor<16x64xf32>) -> tensor<16x64xf32>
  return %r : tensor<16x64xf32>
}
