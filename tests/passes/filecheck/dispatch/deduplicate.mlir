// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --canonicalize-generics --form-dispatches --build-host-program --simplify --deduplicate-dispatches | filecheck %s

// CHECK-LABEL: func @main(
// CHECK: hal.dispatch @main_dispatch_0
// CHECK: hal.dispatch @main_dispatch_0
// CHECK: hal.dispatch @main_dispatch_2
func.func @main(%x: tensor<8xf32>, %y: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) {
  %a = arith.mulf %x, %y : tensor<8xf32>
  %b = arith.mulf %y, %x : tensor<8xf32>
  %square = arith.mulf %x, %x : tensor<8xf32>
  return %a, %b, %square : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
}
