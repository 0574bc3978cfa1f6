// The forms of IREE's dialects. Each part is a program of its own.
util.global private @weights <inlining_policy = #util.inline.never> = dense<[1.0, 2.0]> : tensor<2xf32>
util.global private mutable @count : i32
util.global private @scaled : tensor<2xf32>
util.global private mutable @undefined = #util.uninitialized : tensor<2xf32>
util.initializer {
  %w = util.global.load @weights : tensor<2xf32>
  %s = arith.mulf %w, %w : tensor<2xf32>
  util.global.store %s, @scaled : tensor<2xf32>
  util.return
}
util.func private @tied(%x: tensor<2xf32>) -> %x {
  util.return %x : tensor<2xf32>
}
util.func public @globals(%x: tensor<2xf32>, %n: index) -> (tensor<2xf32>, i32, index) attributes {iree.abi.stub} {
  %s = util.global.load immutable @scaled : tensor<2xf32>
  %r = arith.addf %x, %s : tensor<2xf32>
  util.global.store %r, @undefined : tensor<2xf32>
  %t = util.call @tied(%r) : (tensor<2xf32>) -> %r
  %c = util.global.load @count : i32
  %k = util.assume.int %n<umin = 0, umax = 9> : index
  util.return %t, %c, %k : tensor<2xf32>, i32, index
}
// -----
ml_program.global private mutable @seed(dense<1> : tensor<i64>) : tensor<i64>
func.func @seeded() -> tensor<i64> {
  %s = ml_program.global_load @seed : tensor<i64>
  %t = arith.addi %s, %s : tensor<i64>
  ml_program.global_store @seed = %t : tensor<i64>
  return %t : tensor<i64>
}
// -----
func.func @flow(%x: tensor<?x2xf32>, %v: f32) -> (tensor<?x2xf32>, f32, tensor<?x4xi16>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %n = tensor.dim %x, %c0 : tensor<?x2xf32>
  %t = flow.tensor.tie_shape %x : tensor<?x2xf32>{%n}
  %s = flow.tensor.slice %t[%c1, %c0 for %c1, %c2] : tensor<?x2xf32>{%n} -> tensor<1x2xf32>
  %f = flow.tensor.splat %v : tensor<?x2xf32>{%n}
  %u = flow.tensor.update %s, %f[%c2, %c0] : tensor<1x2xf32> -> %f as tensor<?x2xf32>{%n}
  %w = flow.tensor.store %v, %u[%c2, %c1] : tensor<?x2xf32>{%n}
  %l = flow.tensor.load %w[%c2, %c0] : tensor<?x2xf32>{%n}
  %b = flow.tensor.bitcast %w : tensor<?x2xf32>{%n} -> tensor<?x4xi16>{%n}
  return %w, %l, %b : tensor<?x2xf32>, f32, tensor<?x4xi16>
}
// -----
func.func @dispatch_region(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %r = flow.dispatch.region -> (tensor<?xf32>{%n}) {
    %e = math.exp %x : tensor<?xf32>
    flow.return %e : tensor<?xf32>
  }
  return %r : tensor<?xf32>
}
// -----
func.func @unfoldable() -> (tensor<?x2xi8>, f32, tensor<2xi32>) {
  %d = flow.tensor.dynamic_constant dense<[[1, 2]]> : tensor<1x2xi8> -> tensor<?x2xi8>
  %s = util.unfoldable_constant 1.5 : f32
  %c = flow.tensor.constant dense<[3, 4]> : tensor<2xi32>
  %b:2 = util.optimization_barrier %s, %c : f32, tensor<2xi32>
  return %d, %b#0, %b#1 : tensor<?x2xi8>, f32, tensor<2xi32>
}
