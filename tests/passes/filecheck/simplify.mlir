// RUN: tilewright opt %s --verify-diagnostics --simplify | filecheck %s

// CHECK-LABEL: func @folds_and_merges
// CHECK-NEXT: %[[A:.*]] = arith.muli %n, %n
// CHECK-NEXT: return %[[A]], %[[A]]
func.func @folds_and_merges(%n: index) -> (index, index) {
  %c0 = arith.constant 0 : index
  %e = tensor.empty(%n) : tensor<?xf32>
  %d = tensor.dim %e, %c0 : tensor<?xf32>
  %a = arith.muli %d, %n : index
  %b = arith.muli %n, %n : index
  return %a, %b : index, index
}

// Adding zero turns -0.0 into 0.0.
// CHECK-LABEL: func @float_zero
// CHECK: arith.addf
func.func @float_zero(%x: f32) -> f32 {
  %zero = arith.constant 0.0 : f32
  %r = arith.addf %x, %zero : f32
  return %r : f32
}
