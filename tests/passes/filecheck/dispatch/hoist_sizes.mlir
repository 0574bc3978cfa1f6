// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --hoist-sizes | filecheck %s

// CHECK-LABEL: func @of_an_argument
// CHECK: tensor.dim %y
// CHECK: math.exp
func.func @of_an_argument(%x: tensor<8xf32>, %y: tensor<?xf32>) -> (tensor<8xf32>, index) {
  %c0 = arith.constant 0 : index
  %e = math.exp %x : tensor<8xf32>
  %n = tensor.dim %y, %c0 : tensor<?xf32>
  return %e, %n : tensor<8xf32>, index
}

// CHECK-LABEL: func @of_a_result
// CHECK: math.absi
// CHECK: arith.index_cast
func.func @of_a_result(%x: tensor<i32>) -> index {
  %a = math.absi %x : tensor<i32>
  %i = tensor.extract %a[] : tensor<i32>
  %n = arith.index_cast %i : i32 to index
  return %n : index
}
