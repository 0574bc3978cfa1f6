// RUN: tilewright opt %s --split-input-file --allow-unregistered-dialect --verify-diagnostics --remarks --normalize-memrefs=normalizable-ops=accel.relu | filecheck %s

#tiled = affine_map<(n, c, h, w) -> (n, c, h floordiv 32, w floordiv 32, h mod 32, w mod 32)>
// CHECK-LABEL: func private @declared(memref<1x16x1x1x32x32xf32>) -> memref<1x16x1x1x32x32xf32>
func.func private @declared(memref<1x16x14x14xf32, #tiled>) -> memref<1x16x14x14xf32, #tiled>

// CHECK-LABEL: func @tiles(%x: f32) -> memref<1x16x1x1x32x32xf32>
// CHECK: memref.alloc() {alignment = 64 : i64} : memref<1x16x1x1x32x32xf32>
// CHECK: affine.store %x, %a[0, 3, %h floordiv 32, 0, %h mod 32, 5] : memref<1x16x1x1x32x32xf32>
// CHECK: "accel.relu"(%a) : (memref<1x16x1x1x32x32xf32>)
// CHECK: call @declared(%a) : (memref<1x16x1x1x32x32xf32>) -> memref<1x16x1x1x32x32xf32>
func.func @tiles(%x: f32) -> memref<1x16x14x14xf32, #tiled> {
  %a = memref.alloc() {alignment = 64} : memref<1x16x14x14xf32, #tiled>
  affine.for %h = 0 to 14 {
    affine.store %x, %a[0, 3, %h, 5] : memref<1x16x14x14xf32, #tiled>
  }
  "accel.relu"(%a) : (memref<1x16x14x14xf32, #tiled>) -> ()
  %b = call @declared(%a) : (memref<1x16x14x14xf32, #tiled>) -> memref<1x16x14x14xf32, #tiled>
  return %b : memref<1x16x14x14xf32, #tiled>
}

// CHECK: "accel.entry_point"() {function = @tiles}
"accel.entry_point"() {function = @tiles} : () -> ()

// -----

#panels = affine_map<(k, n) -> (n floordiv 8, k, n mod 8)>
// CHECK: #[[COUNT:.+]] = affine_map<()[s0] -> ((s0 + 7) floordiv 8)>
// CHECK: func @dynamic
// CHECK: %[[PANELS:.+]] = affine.apply #[[COUNT]]()[%n]
// CHECK: memref.alloc(%[[PANELS]], %k) : memref<?x?x8xf32>
// CHECK: memref.load %a[%{{.+}}, %i, %{{.+}}] : memref<?x?x8xf32>
// CHECK: return %x, %n
func.func @dynamic(%k: index, %n: index, %i: index) -> (f32, index) {
  %c1 = arith.constant 1 : index
  %a = memref.alloc(%k, %n) : memref<?x?xf32, #panels>
  %x = memref.load %a[%i, %i] : memref<?x?xf32, #panels>
  %size = memref.dim %a, %c1 : memref<?x?xf32, #panels>
  return %x, %size : f32, index
}

// The layout splits the only dimension that says how far the second loop runs.
// CHECK-LABEL: func @generic(%a: memref<3x5x8xf32>
// CHECK: %[[EXTENT:.+]] = memref.reinterpret_cast %a to offset: [0], sizes: [20], strides: [0]
// CHECK: linalg.generic {{.*}} ins(%[[EXTENT]] : {{.*}}) outs(%a : memref<3x5x8xf32>)
func.func @generic(%a: memref<5x20xf32, #panels>, %x: f32) {
  linalg.generic {indexing_maps = [affine_map<(k, n) -> (k, n)>], iterator_types = ["parallel", "parallel"]} outs(%a : memref<5x20xf32, #panels>) {
  ^bb0(%old: f32):
    linalg.yield %x : f32
  }
  return
}

// -----

#swapped = affine_map<(i, j) -> (j, i)>
// CHECK-LABEL: func @permuted_and_flattened(%a: memref<5x3xi8>, %b: memref<29xi8>
// CHECK: scf.if %c -> (memref<5x3xi8>)
// CHECK: memref.load %{{.+}}[%j, %i]
func.func @permuted_and_flattened(%a: memref<3x5xi8, #swapped>, %b: memref<3x5xi8, strided<[10, 1], offset: 4>>, %c: i1, %i: index, %j: index) {
  %either = scf.if %c -> memref<3x5xi8, #swapped> {
    scf.yield %a : memref<3x5xi8, #swapped>
  } else {
    %fresh = memref.alloca() : memref<3x5xi8, #swapped>
    scf.yield %fresh : memref<3x5xi8, #swapped>
  }
  %x = memref.load %either[%i, %j] : memref<3x5xi8, #swapped>
  memref.store %x, %b[%i, %j] : memref<3x5xi8, strided<[10, 1], offset: 4>>
  return
}

// -----

#halves = affine_map<(i) -> (i floordiv 2, i mod 2)>
// CHECK-LABEL: func @opaque(%a: memref<6xf32, #map>)
// CHECK: memref.alloc() : memref<4xf32, #map>
func.func @opaque(%a: memref<6xf32, #halves>) {
  %other = memref.alloc() : memref<4xf32, #halves>
  // expected-remark @below {{accel.unknown cannot be rewritten for another layout}}
  "accel.unknown"(%a) : (memref<6xf32, #halves>) -> ()
  return
}

// CHECK-LABEL: func @calls_opaque(%a: memref<6xf32, #map>)
func.func @calls_opaque(%a: memref<6xf32, #halves>) {
  call @opaque(%a) : (memref<6xf32, #halves>) -> ()
  return
}

// CHECK-LABEL: func private @unrelated(memref<3x2xf32>)
func.func private @unrelated(memref<6xf32, #halves>)

// CHECK-LABEL: func private @run_time_stride(memref<4x4xf32, strided<[?, 1]>>)
// expected-remark @below {{the layout is known only at run time}}
func.func private @run_time_stride(memref<4x4xf32, strided<[?, 1]>>)

// CHECK-LABEL: func @lost_size(%a: memref<?xf32, #map>)
func.func @lost_size(%a: memref<?xf32, #halves>) -> index {
  %c0 = arith.constant 0 : index
  // expected-remark @below {{needs a dynamic size that the normalized shape does not hold}}
  %n = memref.dim %a, %c0 : memref<?xf32, #halves>
  return %n : index
}
