// RUN: tilewright opt %s --verify-diagnostics --vectorize | filecheck %s

#each = affine_map<(i) -> (i)>

// CHECK-LABEL: func @masked_edge
// CHECK: scf.for
// CHECK: arith.negf {{.*}} : vector<8xf32>
// CHECK: vector.maskedload
// CHECK: vector.maskedstore
func.func @masked_edge(%x: memref<20xf32>, %y: memref<20xf32>) attributes {tw.microkernel} {
  linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
      ins(%x : memref<20xf32>) outs(%y : memref<20xf32>)
      attrs = {tw.schedule = {kind = "elementwise", extents = array<i64: 20>, order = array<i64: 0>, unroll = array<i64: 1>, vector = 0, lanes = 8}} {
  ^bb0(%a: f32, %b: f32):
    %n = arith.negf %a : f32
    linalg.yield %n : f32
  }
  return
}

// CHECK-LABEL: func @no_schedule
// CHECK-NEXT: linalg.generic
func.func @no_schedule(%x: memref<20xf32>, %y: memref<20xf32>) attributes {tw.microkernel} {
  linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
      ins(%x : memref<20xf32>) outs(%y : memref<20xf32>) {
  ^bb0(%a: f32, %b: f32):
    %n = arith.negf %a : f32
    linalg.yield %n : f32
  }
  return
}
