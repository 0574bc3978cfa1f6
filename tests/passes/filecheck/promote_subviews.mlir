// RUN: tilewright opt %s --linalg-tile=tile-sizes=2,3,4 --linalg-promote-subviews | filecheck %s
// RUN: tilewright opt %s --linalg-tile=tile-sizes=2,3,4 --linalg-promote-subviews=dynamic-buffers | filecheck %s --check-prefix=DYNAMIC
// RUN: tilewright opt %s --linalg-tile=tile-sizes=2,3,4 --linalg-promote-subviews="operands=1 alignment=64 memory-space=2" | filecheck %s --check-prefix=CHOSEN

// CHECK-LABEL: func @matmul_f32
// CHECK-COUNT-3: scf.for
// CHECK: %[[BYTES_A:.+]] = memref.alloc() : memref<32xi8>
// CHECK: %[[FULL_A:.+]] = memref.view %[[BYTES_A]]
// CHECK: %[[PART_A:.+]] = memref.subview %[[FULL_A]][0, 0]
// CHECK: %[[BYTES_B:.+]] = memref.alloc() : memref<48xi8>
// CHECK: %[[FULL_B:.+]] = memref.view %[[BYTES_B]]
// CHECK: %[[BYTES_C:.+]] = memref.alloc() : memref<24xi8>
// CHECK: %[[FULL_C:.+]] = memref.view %[[BYTES_C]]
// CHECK: %[[PART_C:.+]] = memref.subview %[[FULL_C]][0, 0]
// CHECK-COUNT-3: linalg.fill
// CHECK: linalg.copy {{.*}} outs(%[[PART_A]] :
// CHECK: linalg.matmul ins(%[[FULL_A]], %[[FULL_B]] : {{.*}}) outs(%[[FULL_C]] :
// CHECK-NEXT: linalg.copy ins(%[[PART_C]] :
// CHECK-NEXT: memref.dealloc %[[BYTES_A]]
// CHECK-NEXT: memref.dealloc %[[BYTES_B]]
// CHECK-NEXT: memref.dealloc %[[BYTES_C]]

// DYNAMIC-LABEL: func @matmul_f32
// DYNAMIC-COUNT-3: memref.alloc(%{{.+}}) : memref<?xi8>
// DYNAMIC-NOT: linalg.fill
// DYNAMIC: linalg.matmul

// CHOSEN-LABEL: func @matmul_f32
// CHOSEN: memref.alloc() {alignment = 64 : i64} : memref<48xi8, 2
// CHOSEN-NOT: memref.alloc
// CHOSEN: linalg.matmul
// CHOSEN-NEXT: memref.dealloc
func.func @matmul_f32(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>) {
  linalg.matmul ins(%a, %b : memref<?x?xf32>, memref<?x?xf32>) outs(%c : memref<?x?xf32>)
  return
}

// CHECK-LABEL: func @matmul_f64
// CHECK: memref.alloc() : memref<64xi8>
// CHECK: memref.alloc() : memref<96xi8>
// CHECK: memref.alloc() : memref<48xi8>
func.func @matmul_f64(%a: memref<?x?xf64>, %b: memref<?x?xf64>, %c: memref<?x?xf64>) {
  linalg.matmul ins(%a, %b : memref<?x?xf64>, memref<?x?xf64>) outs(%c : memref<?x?xf64>)
  return
}

// Whole tiles need no padding.
// CHECK-LABEL: func @matmul_mixed
// CHECK: memref.alloc() : memref<8xi8>
// CHECK: memref.alloc() : memref<24xi8>
// CHECK: memref.alloc() : memref<24xi8>
// CHECK-NOT: linalg.fill
// CHECK: linalg.matmul
func.func @matmul_mixed(%a: memref<4x8xi8>, %b: memref<8x6xi16>, %c: memref<4x6xi32>) {
  linalg.matmul ins(%a, %b : memref<4x8xi8>, memref<8x6xi16>) outs(%c : memref<4x6xi32>)
  return
}

// Zero is not neutral for a maximum, but minus infinity is.
// CHECK-LABEL: func @row_maximum
// CHECK: %[[FULL:.+]] = memref.view
// CHECK: %[[LEAST:.+]] = arith.constant 0xFF80 : bf16
// CHECK: linalg.fill ins(%[[LEAST]] : bf16) outs(%[[FULL]] :
// CHECK: linalg.reduce {{.*}}ins(%[[FULL]] :
func.func @row_maximum(%a: memref<5x7xbf16>, %b: memref<5xbf16>) {
  linalg.reduce { arith.maximumf } ins(%a : memref<5x7xbf16>) outs(%b : memref<5xbf16>) dimensions = [1]
  return
}

// Padding would divide by zero, so the op sees only the data.
// CHECK-LABEL: func @integer_division
// CHECK: %[[FULL:.+]] = memref.view
// CHECK: %[[PART:.+]] = memref.subview %[[FULL]]
// CHECK-NOT: linalg.fill
// CHECK: linalg.div ins(%[[PART]],
func.func @integer_division(%a: memref<5x7xi32>, %b: memref<5x7xi32>, %c: memref<5x7xi32>) {
  linalg.div ins(%a, %b : memref<5x7xi32>, memref<5x7xi32>) outs(%c : memref<5x7xi32>)
  return
}
