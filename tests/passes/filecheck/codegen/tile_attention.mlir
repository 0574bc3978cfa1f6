// RUN: tilewright opt %s --verify-diagnostics --cpu=haswell --threads=2 --linalg-generalize-named-ops --decompose-softmax --canonicalize-generics --find-attention --form-dispatches --build-host-program --simplify --bind-workspace --bufferize-dispatches --select-strategy --tile-attention | filecheck %s

#each = affine_map<(m, n) -> (m, n)>

// CHECK-NOT: memref<96x960xf32>
// CHECK: scf.parallel
// CHECK: memref.alloc{{.*}}memref<96x48xf32>
// CHECK: scf.for
// CHECK: arith.cmpi
// CHECK: scf.if
// CHECK: kind = "attention"
// CHECK-NOT: tw.attention
func.func @causal(%q: tensor<96x16xf32>, %k: tensor<16x960xf32>, %v: tensor<960x8xf32>) -> tensor<96x8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<96x960xf32>
  %s = linalg.matmul ins(%q, %k : tensor<96x16xf32>, tensor<16x960xf32>) outs(%zeros : tensor<96x960xf32>) -> tensor<96x960xf32>
  %causal = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel", "parallel"]}
      ins(%s : tensor<96x960xf32>) outs(%zeros : tensor<96x960xf32>) {
  ^bb0(%score: f32, %unused: f32):
    %m = linalg.index 0 : index
    %n = linalg.index 1 : index
    %seen = arith.cmpi sle, %n, %m : index
    %hidden = arith.constant 0xFF800000 : f32
    %masked = arith.select %seen, %score, %hidden : f32
    linalg.yield %masked : f32
  } -> tensor<96x960xf32>
  %p = linalg.softmax dimension(1) ins(%causal : tensor<96x960xf32>) outs(%zeros : tensor<96x960xf32>) -> tensor<96x960xf32>
  %start = arith.constant dense<0.0> : tensor<96x8xf32>
  %o = linalg.matmul ins(%p, %v : tensor<96x960xf32>, tensor<960x8xf32>) outs(%start : tensor<96x8xf32>) -> tensor<96x8xf32>
  return %o : tensor<96x8xf32>
}
