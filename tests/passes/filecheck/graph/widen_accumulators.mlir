// RUN: tilewright opt %s --verify-diagnostics --linalg-generalize-named-ops --convert-elementwise-to-linalg --widen-accumulators | filecheck %s

// CHECK-LABEL: func @sum
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.truncf
func.func @sum(%x: tensor<64xf16>, %start: tensor<f16>) -> tensor<f16> {
  %r = linalg.reduce { arith.addf } ins(%x : tensor<64xf16>) outs(%start : tensor<f16>) dimensions = [0]
  return %r : tensor<f16>
}

// CHECK-LABEL: func @order_matters
// CHECK-NOT: arith.extf
func.func @order_matters(%x: tensor<64xf16>, %start: tensor<f16>) -> tensor<f16> {
  %r = linalg.reduce { arith.subf } ins(%x : tensor<64xf16>) outs(%start : tensor<f16>) dimensions = [0]
  return %r : tensor<f16>
}
