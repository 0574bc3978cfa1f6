// RUN: tilewright opt %s --verify-diagnostics --fill-borders | filecheck %s

// CHECK-LABEL: func @large
// CHECK: tensor.insert_slice {{.*}}[0, 0] [2, 256] [257, 1]
// CHECK-NEXT: tensor.insert_slice %x
func.func @large(%x: tensor<256x256xf32>) -> tensor<258x256xf32> {
  %zeros = arith.constant dense<0.0> : tensor<258x256xf32>
  %r = tensor.insert_slice %x into %zeros[1, 0] [256, 256] [1, 1] : tensor<256x256xf32> into tensor<258x256xf32>
  return %r : tensor<258x256xf32>
}

// CHECK-LABEL: func @small
// CHECK: tensor.insert_slice %x into %zeros
func.func @small(%x: tensor<4x256xf32>) -> tensor<6x256xf32> {
  %zeros = arith.constant dense<0.0> : tensor<6x256xf32>
  %r = tensor.insert_slice %x into %zeros[1, 0] [4, 256] [1, 1] : tensor<4x256xf32> into tensor<6x256xf32>
  return %r : tensor<6x256xf32>
}
