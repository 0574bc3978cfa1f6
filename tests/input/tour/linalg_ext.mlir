// The forms of iree_linalg_ext, and of complex. Each part is a program of its own.
func.func @sort(%x: tensor<3x7xf32>, %k: tensor<3x7xi32>) -> (tensor<3x7xf32>, tensor<3x7xi32>) {
  %e = tensor.empty() : tensor<3x7xf32>
  %r:2 = iree_linalg_ext.sort dimension(1) is_stable(true) ins(%x, %k : tensor<3x7xf32>, tensor<3x7xi32>) outs(%e, %k : tensor<3x7xf32>, tensor<3x7xi32>) {
  ^bb0(%a: f32, %b: f32, %i: i32, %j: i32):
    %less = arith.cmpi slt, %i, %j : i32
    iree_linalg_ext.yield %less : i1
  } -> tensor<3x7xf32>, tensor<3x7xi32>
  return %r#0, %r#1 : tensor<3x7xf32>, tensor<3x7xi32>
}
// -----
func.func @scan_and_top(%x: tensor<2x5xf32>, %total: tensor<2xf32>) -> (tensor<2x5xf32>, tensor<2x2xi32>) {
  %s:2 = iree_linalg_ext.scan dimension(1) inclusive(false) ins(%x : tensor<2x5xf32>) outs(%x, %total : tensor<2x5xf32>, tensor<2xf32>) {
  ^bb0(%a: f32, %b: f32):
    %sum = arith.addf %a, %b : f32
    iree_linalg_ext.yield %sum : f32
  } -> tensor<2x5xf32>, tensor<2xf32>
  %low = arith.constant dense<0xFF800000> : tensor<2x2xf32>
  %none = arith.constant dense<0> : tensor<2x2xi32>
  %t:2 = iree_linalg_ext.topk dimension(1) ins(%x : tensor<2x5xf32>) outs(%low, %none : tensor<2x2xf32>, tensor<2x2xi32>) {
  ^bb0(%a: f32, %b: f32):
    %more = arith.cmpf ogt, %a, %b : f32
    iree_linalg_ext.yield %more : i1
  } -> tensor<2x2xf32>, tensor<2x2xi32>
  return %s#0, %t#1 : tensor<2x5xf32>, tensor<2x2xi32>
}
// -----
func.func @gather_and_scatter(%x: tensor<7x8x?xf32>, %rows: tensor<2x4xi32>, %places: tensor<5x2xi64>, %o: tensor<2x4x8x?xf32>, %u: tensor<5x?xf32>) -> (tensor<2x4x8x?xf32>, tensor<7x8x?xf32>) {
  %g = iree_linalg_ext.gather dimension_map = [0] ins(%x, %rows : tensor<7x8x?xf32>, tensor<2x4xi32>) outs(%o : tensor<2x4x8x?xf32>) -> tensor<2x4x8x?xf32>
  %s = iree_linalg_ext.scatter dimension_map = [1, 0] unique_indices(false) ins(%u, %places : tensor<5x?xf32>, tensor<5x2xi64>) outs(%x : tensor<7x8x?xf32>) {
  ^bb0(%new: f32, %old: f32):
    %difference = arith.subf %new, %old : f32
    iree_linalg_ext.yield %difference : f32
  } -> tensor<7x8x?xf32>
  %t = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) ins(%o, %rows : tensor<2x4x8x?xf32>, tensor<2x4xi32>) outs(%s : tensor<7x8x?xf32>) {
  ^bb0(%new: f32, %old: f32):
    %sum = arith.addf %new, %old : f32
    iree_linalg_ext.yield %sum : f32
  } -> tensor<7x8x?xf32>
  return %g, %t : tensor<2x4x8x?xf32>, tensor<7x8x?xf32>
}
// -----
func.func @fft(%x: tensor<3x8xf32>, %y: tensor<3x8xf32>, %w: tensor<2xf32>, %v: tensor<2xf32>) -> (tensor<3x8xf32>, tensor<3x8xf32>) {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %a:2 = iree_linalg_ext.fft ins(%c2, %w, %v : index, tensor<2xf32>, tensor<2xf32>) outs(%x, %y : tensor<3x8xf32>, tensor<3x8xf32>) : tensor<3x8xf32>, tensor<3x8xf32>
  %b:2 = iree_linalg_ext.fft ins(%c3 : index) outs(%a#0, %a#1 : tensor<3x8xf32>, tensor<3x8xf32>) : tensor<3x8xf32>, tensor<3x8xf32>
  return %b#0, %b#1 : tensor<3x8xf32>, tensor<3x8xf32>
}
// -----
#query = affine_map<(b, m, e, d, n, p) -> (b, m, d)>
#key = affine_map<(b, m, e, d, n, p) -> (n, b, p, d)>
#value = affine_map<(b, m, e, d, n, p) -> (n, b, p, e)>
#mask = affine_map<(b, m, e, d, n, p) -> (m, n, p)>
#output = affine_map<(b, m, e, d, n, p) -> (m, b, e)>
func.func @attention(%q: tensor<2x4x8xf32>, %k: tensor<?x2x2x8xf32>, %v: tensor<?x2x2x5xf32>, %mask: tensor<4x?x2xf32>, %o: tensor<4x2x5xf32>) -> tensor<4x2x5xf32> {
  %scale = arith.constant 0.25 : f32
  %r = iree_linalg_ext.attention <indexing_maps = [#query, #key, #value, affine_map<(b, m, e, d, n, p) -> ()>, #mask, #output]>
      ins(%q, %k, %v, %scale, %mask : tensor<2x4x8xf32>, tensor<?x2x2x8xf32>, tensor<?x2x2x5xf32>, f32, tensor<4x?x2xf32>) outs(%o : tensor<4x2x5xf32>) {
  ^bb0(%score: f32):
    %capped = math.tanh %score : f32
    iree_linalg_ext.yield %capped : f32
  } -> tensor<4x2x5xf32>
  return %r : tensor<4x2x5xf32>
}
// -----
!matrix = tensor<2x2xcomplex<f32>>
func.func @complex_product(%x: tensor<2x2xf32>, %y: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %k = arith.constant dense<[[(1.0, -2.0), (0.5, 0.0)], [(0.0, 1.0), (3.0, 4.0)]]> : !matrix
  %one = complex.constant [1.0 : f32, -1.0 : f32] : complex<f32>
  %e = tensor.empty() : !matrix
  %z = linalg.map { complex.create } ins(%x, %y : tensor<2x2xf32>, tensor<2x2xf32>) outs(%e : !matrix)
  %f = linalg.fill ins(%one : complex<f32>) outs(%e : !matrix) -> !matrix
  %p = linalg.matmul ins(%z, %k : !matrix, !matrix) outs(%f : !matrix) -> !matrix
  %r = linalg.map { complex.re } ins(%p : !matrix) outs(%x : tensor<2x2xf32>)
  %i = linalg.map { complex.im } ins(%p : !matrix) outs(%x : tensor<2x2xf32>)
  return %r, %i : tensor<2x2xf32>, tensor<2x2xf32>
}
// -----
func.func @masked(%x: tensor<7x?xf32>, %rows: tensor<4xi32>, %keep: tensor<4xi1>, %o: tensor<4x?xf32>) -> (tensor<4x?xf32>, tensor<7x?xf32>) {
  %g = iree_linalg_ext.gather dimension_map = [0] ins(%x, %rows, %keep : tensor<7x?xf32>, tensor<4xi32>, tensor<4xi1>) outs(%o : tensor<4x?xf32>) -> tensor<4x?xf32>
  %s = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) ins(%o, %rows, %keep : tensor<4x?xf32>, tensor<4xi32>, tensor<4xi1>) outs(%x : tensor<7x?xf32>) {
  ^bb0(%new: f32, %old: f32):
    %sum = arith.addf %new, %old : f32
    iree_linalg_ext.yield %sum : f32
  } -> tensor<7x?xf32>
  return %g, %s : tensor<4x?xf32>, tensor<7x?xf32>
}
// -----
func.func @choices(%x: tensor<2x?xf32>, %names: tensor<2x?xi32>, %base: index) -> (tensor<2xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2x2xf32>, tensor<2x2xi32>) {
  %low = arith.constant dense<0xFF800000> : tensor<2xf32>
  %none = arith.constant dense<-1> : tensor<2xi32>
  %a:2 = iree_linalg_ext.arg_compare dimension(1) ins(%x : tensor<2x?xf32>) outs(%low, %none : tensor<2xf32>, tensor<2xi32>) index_base(%base : index) {
  ^bb0(%p: f32, %q: f32):
    %more = arith.cmpf ogt, %p, %q : f32
    iree_linalg_ext.yield %more : i1
  } -> tensor<2xf32>, tensor<2xi32>
  %b:2 = iree_linalg_ext.arg_compare dimension(1) ins(%x, %names : tensor<2x?xf32>, tensor<2x?xi32>) outs(%low, %none : tensor<2xf32>, tensor<2xi32>) {
  ^bb0(%p: f32, %q: f32):
    %more = arith.cmpf oge, %p, %q : f32
    iree_linalg_ext.yield %more : i1
  } -> tensor<2xf32>, tensor<2xi32>
  %lows = arith.constant dense<0xFF800000> : tensor<2x2xf32>
  %nones = arith.constant dense<-1> : tensor<2x2xi32>
  %c = iree_linalg_ext.topk_v2 dimension(1) is_sorted ins(%x : tensor<2x?xf32>) outs(%lows : tensor<2x2xf32>) {
  ^bb0(%p: f32, %q: f32):
    %more = arith.cmpf ogt, %p, %q : f32
    iree_linalg_ext.yield %more : i1
  } -> tensor<2x2xf32>
  %d:2 = iree_linalg_ext.topk_v2 dimension(1) ins(%x : tensor<2x?xf32>) outs(%lows, %nones : tensor<2x2xf32>, tensor<2x2xi32>) {
  ^bb0(%p: f32, %q: f32):
    %more = arith.cmpf ogt, %p, %q : f32
    iree_linalg_ext.yield %more : i1
  } -> tensor<2x2xf32>, tensor<2x2xi32>
  return %a#0, %a#1, %b#1, %c, %d#1 : tensor<2xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2x2xf32>, tensor<2x2xi32>
}
// -----
func.func @online(%q: tensor<2x3xf32>, %k: tensor<?x3xf32>, %v: tensor<?x5xf32>, %mask: tensor<2x?xf32>, %o: tensor<5x2xf32>, %top: tensor<2xf32>, %total: tensor<2xf32>) -> (tensor<5x2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %scale = arith.constant 0.5 : f32
  %r:3 = iree_linalg_ext.online_attention <indexing_maps = [affine_map<(m, d, n, e) -> (m, d)>, affine_map<(m, d, n, e) -> (n, d)>, affine_map<(m, d, n, e) -> (n, e)>, affine_map<(m, d, n, e) -> ()>, affine_map<(m, d, n, e) -> (m, n)>, affine_map<(m, d, n, e) -> (e, m)>, affine_map<(m, d, n, e) -> (m)>, affine_map<(m, d, n, e) -> (m)>]>
      ins(%q, %k, %v, %scale, %mask : tensor<2x3xf32>, tensor<?x3xf32>, tensor<?x5xf32>, f32, tensor<2x?xf32>) outs(%o, %top, %total : tensor<5x2xf32>, tensor<2xf32>, tensor<2xf32>) {
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  } -> tensor<5x2xf32>, tensor<2xf32>, tensor<2xf32>
  return %r#0, %r#1, %r#2 : tensor<5x2xf32>, tensor<2xf32>, tensor<2xf32>
}
