// The forms of linalg that test_named_ops.py does not make. Each part is a program of its own.
#trait = {indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> ()>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>],
          iterator_types = ["parallel", "reduction"], doc = "argmax", library_call = "none"}
func.func @generic(%x: tensor<?x?xf32>, %s: f32, %v: tensor<?xf32>, %k: tensor<?xi32>) -> (tensor<?xf32>, tensor<?xi32>) {
  %r:2 = linalg.generic #trait ins(%x, %s : tensor<?x?xf32>, f32) outs(%v, %k : tensor<?xf32>, tensor<?xi32>) attrs = {note} {
  ^bb0(%a: f32, %b: f32, %best: f32, %at: i32):
    %j = linalg.index 1 : index
    %n = arith.index_cast %j : index to i32
    %p = arith.mulf %a, %b : f32
    %wins = arith.cmpf ogt, %p, %best : f32
    %0 = arith.select %wins, %p, %best : f32
    %1 = arith.select %wins, %n, %at : i32
    linalg.yield %0, %1 : f32, i32
  } -> (tensor<?xf32>, tensor<?xi32>)
  return %r#0, %r#1 : tensor<?xf32>, tensor<?xi32>
}
// -----
func.func @odd_maps(%x: tensor<3x3xf32>, %v: tensor<3xf32>, %w: tensor<6xf32>) -> (tensor<3x3xf32>, tensor<6xf32>) {
  %d = linalg.generic {indexing_maps = [affine_map<(i) -> (2 - i)>, affine_map<(i) -> (i, i)>], iterator_types = ["parallel"]}
      ins(%v : tensor<3xf32>) outs(%x : tensor<3x3xf32>) {
  ^bb0(%a: f32, %o: f32):
    linalg.yield %a : f32
  } -> tensor<3x3xf32>
  %s = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i + j)>], iterator_types = ["reduction", "reduction"]}
      ins(%x : tensor<3x3xf32>) outs(%w : tensor<6xf32>) {
  ^bb0(%a: f32, %o: f32):
    %t = arith.addf %a, %o : f32
    linalg.yield %t : f32
  } -> tensor<6xf32>
  return %d, %s : tensor<3x3xf32>, tensor<6xf32>
}
// -----
func.func @no_outputs(%x: tensor<3xi32>, %m: memref<3xi32>) -> i32 {
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%x : tensor<3xi32>) {
  ^bb0(%a: i32):
    %i = linalg.index 0 : index
    memref.store %a, %m[%i] : memref<3xi32>
    linalg.yield
  }
  %c1 = arith.constant 1 : index
  %r = memref.load %m[%c1] : memref<3xi32>
  return %r : i32
}
// -----
func.func @shorthands(%x: tensor<2x3xf32>, %k: tensor<2x3xi32>, %v: tensor<2xf32>, %j: tensor<2xi32>) -> (tensor<2xf32>, tensor<2xi32>, tensor<2x3xf32>, tensor<2x3xf32>) {
  %a, %b = linalg.reduce ins(%x, %k : tensor<2x3xf32>, tensor<2x3xi32>) outs(%v, %j : tensor<2xf32>, tensor<2xi32>) dimensions = [1]
    (%p: f32, %q: i32, %s: f32, %t: i32) {
      %0 = arith.maxnumf %p, %s : f32
      %1 = arith.xori %q, %t : i32
      linalg.yield %0, %1 : f32, i32
    }
  %m = linalg.map { arith.mulf {fastmath = #arith.fastmath<contract>} } ins(%x, %x : tensor<2x3xf32>, tensor<2x3xf32>) outs(%x : tensor<2x3xf32>)
  %s = linalg.softmax dimension(0) ins(%m : tensor<2x3xf32>) outs(%x : tensor<2x3xf32>) -> tensor<2x3xf32>
  %c = linalg.broadcast ins(%a : tensor<2xf32>) outs(%x : tensor<2x3xf32>) dimensions = [1] {note}
  return %a, %b, %s, %c : tensor<2xf32>, tensor<2xi32>, tensor<2x3xf32>, tensor<2x3xf32>
}
// -----
func.func @short_map_with_booleans(%x: tensor<3xf32>, %y: tensor<3xf32>, %o: tensor<3xi1>) -> tensor<3xi1> {
  %m = linalg.map { arith.cmpf {predicate = 2 : i64} } ins(%x, %y : tensor<3xf32>, tensor<3xf32>) outs(%o : tensor<3xi1>)
  return %m : tensor<3xi1>
}
// -----
func.func @named(%x: tensor<1x5x2xf32>, %w: tensor<2x2x3xf32>, %o: tensor<1x2x3xf32>, %a: tensor<2x2xi8>, %c: tensor<2x2xi32>) -> (tensor<1x2x3xf32>, tensor<2x2xi32>) {
  %r = linalg.conv_1d_nwc_wcf {dilations = dense<1> : tensor<1xi64>, strides = dense<2> : vector<1xi64>}
      ins(%x, %w : tensor<1x5x2xf32>, tensor<2x2x3xf32>) outs(%o : tensor<1x2x3xf32>) -> tensor<1x2x3xf32>
  %m = linalg.matmul {cast = #linalg.type_fn<cast_unsigned>, note} ins(%a, %a : tensor<2x2xi8>, tensor<2x2xi8>) outs(%c : tensor<2x2xi32>) -> tensor<2x2xi32>
  return %r, %m : tensor<1x2x3xf32>, tensor<2x2xi32>
}
// -----
func.func @broadcast_maps(%a: tensor<3xf32>, %b: tensor<4x3xf32>, %c: tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<4x3xf32>) {
  %m = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%a, %b : tensor<3xf32>, tensor<4x3xf32>) outs(%c : tensor<2x4xf32>) -> tensor<2x4xf32>
  %e = linalg.elementwise kind=#linalg.elementwise_kind<sub> indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>]
      ins(%a, %b : tensor<3xf32>, tensor<4x3xf32>) outs(%b : tensor<4x3xf32>) -> tensor<4x3xf32>
  return %m, %e : tensor<2x4xf32>, tensor<4x3xf32>
}
// -----
func.func @dynamic_tiles(%x: tensor<?x?xi8>, %t: index, %v: i8) -> (tensor<?x?x?xi8>, tensor<?x?xi8>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : tensor<?x?xi8>
  %n = tensor.dim %x, %c1 : tensor<?x?xi8>
  %count = arith.ceildivui %n, %t : index
  %e = tensor.empty(%count, %m, %t) : tensor<?x?x?xi8>
  %p = linalg.pack %x padding_value(%v : i8) outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [%t] into %e : tensor<?x?xi8> -> tensor<?x?x?xi8>
  %u = linalg.unpack %p outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [%t] into %x : tensor<?x?x?xi8> -> tensor<?x?xi8>
  return %p, %u : tensor<?x?x?xi8>, tensor<?x?xi8>
}
