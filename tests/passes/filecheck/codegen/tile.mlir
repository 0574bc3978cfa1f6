// RUN: tilewright opt %s --verify-diagnostics --tile-dispatches | filecheck %s

#each = affine_map<(i) -> (i)>

// CHECK-LABEL: func @in_eights
// CHECK: scf.parallel {{.*}} to (%c3)
// CHECK: affine.min
// CHECK-COUNT-2: memref.subview
func.func @in_eights(%x: memref<20xf32>, %y: memref<20xf32>) attributes {tw.microkernel} {
  linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
      ins(%x : memref<20xf32>) outs(%y : memref<20xf32>)
      attrs = {tw.schedule = {kind = "elementwise", extents = array<i64: 20>, order = array<i64: 0>, unroll = array<i64: 1>, axes = array<i64: 0>, tiles = [array<i64: 8>]}} {
  ^bb0(%a: f32, %b: f32):
    %n = arith.negf %a : f32
    linalg.yield %n : f32
  }
  return
}

// CHECK-LABEL: func @no_schedule
// CHECK-NOT: memref.subview
func.func @no_schedule(%x: memref<20xf32>, %y: memref<20xf32>) attributes {tw.microkernel} {
  linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
      ins(%x : memref<20xf32>) outs(%y : memref<20xf32>) {
  ^bb0(%a: f32, %b: f32):
    %n = arith.negf %a : f32
    linalg.yield %n : f32
  }
  return
}
