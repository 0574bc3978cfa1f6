// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --convert-elementwise-to-linalg --split-reductions | filecheck %s

// CHECK-LABEL: func @long
// CHECK: ins(%{{.*}} : tensor<256x4096xf32>)
// CHECK: ins(%{{.*}} : tensor<256xf32>) outs(%start
func.func @long(%x: tensor<1048576xf32>, %start: tensor<f32>) -> tensor<f32> {
  %r = linalg.reduce { arith.addf } ins(%x : tensor<1048576xf32>) outs(%start : tensor<f32>) dimensions = [0]
  return %r : tensor<f32>
}

// CHECK-LABEL: func @short
// CHECK-NEXT: linalg.generic
// CHECK-NOT: linalg.generic
func.func @short(%x: tensor<1000xf32>, %start: tensor<f32>) -> tensor<f32> {
  %r = linalg.reduce { arith.addf } ins(%x : tensor<1000xf32>) outs(%start : tensor<f32>) dimensions = [0]
  return %r : tensor<f32>
}
