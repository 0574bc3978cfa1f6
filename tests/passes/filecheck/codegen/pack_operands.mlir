// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --pack-operands | filecheck %s

// CHECK-LABEL: func @reused
// CHECK: memref.alloc
// CHECK-NEXT: ins(%b {{.*}} {tw.panel}
func.func @reused(%a: memref<256x256xf32>, %b: memref<256x256xf32>, %c: memref<256x256xf32>) attributes {tw.microkernel} {
  linalg.matmul ins(%a, %b : memref<256x256xf32>, memref<256x256xf32>) outs(%c : memref<256x256xf32>)
  return
}

// CHECK-LABEL: func @two_rows
// CHECK-NOT: memref.alloc
func.func @two_rows(%a: memref<2x256xf32>, %b: memref<256x256xf32>, %c: memref<2x256xf32>) attributes {tw.microkernel} {
  // expected-remark @below {{is read in place}}
  linalg.matmul ins(%a, %b : memref<2x256xf32>, memref<256x256xf32>) outs(%c : memref<2x256xf32>)
  return
}
