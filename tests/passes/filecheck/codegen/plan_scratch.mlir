// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --plan-scratch | filecheck %s

// CHECK-LABEL: func @main
// CHECK: scf.parallel
// CHECK: memref.alloc() : memref<8x112xf32>
// CHECK: memref.subview
// CHECK: %outside = memref.alloc(%n)
func.func @main(%n: index, %value: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.parallel (%i) = (%c0) to (%n) step (%c1) {
    %rows = affine.min affine_map<(i)[n] -> (8, n - i)>(%i)[%n]
    %inside = memref.alloc(%rows) : memref<?x100xf32>
    memref.store %value, %inside[%c0, %c0] : memref<?x100xf32>
    scf.reduce
  }
  %outside = memref.alloc(%n) : memref<?x100xf32>
  return
}
