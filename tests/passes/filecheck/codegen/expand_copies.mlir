// RUN: tilewright opt %s --verify-diagnostics --expand-strided-copies | filecheck %s

// CHECK-LABEL: func @main
// CHECK-NEXT: linalg.generic {{.*}} ins(%column
// CHECK: memref.copy %row, %other
func.func @main(%column: memref<8xf32, strided<[16]>>, %row: memref<8xf32>, %other: memref<8xf32>) {
  memref.copy %column, %row : memref<8xf32, strided<[16]>> to memref<8xf32>
  memref.copy %row, %other : memref<8xf32> to memref<8xf32>
  return
}
