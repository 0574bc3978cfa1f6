// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --select-strategy | filecheck %s

// CHECK-LABEL: func @product
// CHECK: tw.schedule = {{.*}}kind = "matmul"{{.*}}lanes = 8
func.func @product(%a: memref<64x64xf32>, %b: memref<64x64xf32>, %c: memref<64x64xf32>) attributes {tw.microkernel} {
  linalg.matmul ins(%a, %b : memref<64x64xf32>, memref<64x64xf32>) outs(%c : memref<64x64xf32>)
  return
}

// CHECK-LABEL: func @overlapping_writes
// CHECK-NOT: tw.schedule
func.func @overlapping_writes(%x: memref<8x8xf32>, %y: memref<15xf32>) attributes {tw.microkernel} {
  // expected-remark @below {{may write the same element}}
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i + j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : memref<8x8xf32>) outs(%y : memref<15xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  }
  return
}
