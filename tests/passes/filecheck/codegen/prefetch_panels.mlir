// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --pack-operands --select-strategy --prefetch-panels | filecheck %s

// CHECK-LABEL: func @beyond_l2
// CHECK: memref.prefetch %b
func.func @beyond_l2(%a: memref<64x1024xf32>, %b: memref<1024x1024xf32>, %c: memref<64x1024xf32>) attributes {tw.microkernel} {
  linalg.matmul ins(%a, %b : memref<64x1024xf32>, memref<1024x1024xf32>) outs(%c : memref<64x1024xf32>)
  return
}

// CHECK-LABEL: func @within_l2
// CHECK-NOT: memref.prefetch
func.func @within_l2(%a: memref<64x128xf32>, %b: memref<128x128xf32>, %c: memref<64x128xf32>) attributes {tw.microkernel} {
  linalg.matmul ins(%a, %b : memref<64x128xf32>, memref<128x128xf32>) outs(%c : memref<64x128xf32>)
  return
}
