// RUN: tilewright opt %s --pass-pipeline="builtin.module(expand-strided-copies, func.func(flatten-memrefs, lower-affine), serialize-inner-loops, cse)" | filecheck %s

func.func private @take(memref<4xf32, strided<[32], offset: ?>>)

// CHECK-LABEL: func @access_and_escape
// CHECK: %[[ROOT:[^:]+]]:6 = memref.extract_strided_metadata %a
// CHECK: %[[FLAT:.+]] = memref.reinterpret_cast %[[ROOT]]#0 to offset: [0], sizes: [2048], strides: [1]
// CHECK: memref.load %[[FLAT]][%{{[^,]+}}]
// CHECK: %[[COLUMN:.+]] = memref.reinterpret_cast %[[ROOT]]#0 to offset: [%i], sizes: [4], strides: [32]
// CHECK: call @take(%[[COLUMN]])
// CHECK: %[[SIZE:.+]] = arith.constant 4 : index
// CHECK: return %x, %[[SIZE]]
func.func @access_and_escape(%a: memref<64x32xf32>, %i: index) -> (f32, index) {
  %c0 = arith.constant 0 : index
  %column = memref.subview %a[0, %i] [4, 1] [1, 1] : memref<64x32xf32> to memref<4xf32, strided<[32], offset: ?>>
  %x = memref.load %column[%i] : memref<4xf32, strided<[32], offset: ?>>
  call @take(%column) : (memref<4xf32, strided<[32], offset: ?>>) -> ()
  %n = memref.dim %column, %c0 : memref<4xf32, strided<[32], offset: ?>>
  return %x, %n : f32, index
}

// CHECK-LABEL: func @copies
// CHECK-NEXT: memref.copy %a, %b
// CHECK-NEXT: linalg.generic {{.*}} ins(%b : {{.*}}) outs(%c :
func.func @copies(%a: memref<8xf32, strided<[1], offset: ?>>, %b: memref<8xf32>, %c: memref<8xf32, strided<[2]>>) {
  memref.copy %a, %b : memref<8xf32, strided<[1], offset: ?>> to memref<8xf32>
  memref.copy %b, %c : memref<8xf32> to memref<8xf32, strided<[2]>>
  return
}

// Only a dividend that may be negative divides signed.
// CHECK-LABEL: func @divisions
// CHECK: scf.for %[[I:[^ ]+]] =
// CHECK: arith.floordivsi %{{.+}}, %n :
// CHECK: arith.divui %[[I]], %[[THREE:[^ ]+]]
// CHECK: arith.floordivsi %n, %[[THREE]]
// CHECK: arith.minsi
func.func @divisions(%n: index, %out: memref<index>) {
  affine.for %i = 0 to 10 {
    %x = affine.min affine_map<(i)[n] -> (i floordiv 3, n floordiv 3, i ceildiv n)>(%i)[%n]
    affine.store %x, %out[] : memref<index>
  }
  return
}

// CHECK-LABEL: func @outermost_only
// CHECK: scf.parallel (%[[I:[^)]+]]) = (%c0) to (%m)
// CHECK-NEXT: scf.for %[[J:[^ ]+]] = %c0 to %n
// CHECK-NEXT: call @use(%[[I]], %[[J]])
func.func @outermost_only(%m: index, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.parallel (%i, %j) = (%c0, %c0) to (%m, %n) step (%c1, %c1) {
    func.call @use(%i, %j) : (index, index) -> ()
  }
  return
}
func.func private @use(index, index)
