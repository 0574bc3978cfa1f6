// The forms of the tensor dialect. Each part is a program of its own.
func.func @generate(%n: index) -> tensor<?x2xindex> {
  %r = tensor.generate %n {
  ^bb0(%i: index, %j: index):
    %s = arith.addi %i, %j : index
    tensor.yield %s : index
  } {note = "after the region"} : tensor<?x2xindex>
  return %r : tensor<?x2xindex>
}
// -----
func.func @unranked(%x: tensor<2x?xf32>) -> (index, index, tensor<?x?xf32>) {
  %c1 = arith.constant 1 : index
  %u = tensor.cast %x : tensor<2x?xf32> to tensor<*xf32>
  %e = math.exp %u : tensor<*xf32>
  %less = arith.cmpf olt, %u, %e : tensor<*xf32>
  %s = arith.select %less, %u, %e : tensor<*xi1>, tensor<*xf32>
  %rank = tensor.rank %s : tensor<*xf32>
  %size = tensor.dim %s, %c1 : tensor<*xf32>
  %r = tensor.cast %s : tensor<*xf32> to tensor<?x?xf32>
  return %rank, %size, %r : index, index, tensor<?x?xf32>
}
// -----
func.func private @doubled(%u: tensor<*xf32>) -> tensor<*xf32> {
  %r = arith.addf %u, %u : tensor<*xf32>
  return %r : tensor<*xf32>
}
func.func @unranked_call(%x: tensor<2x3xf32>, %flag: i1) -> (tensor<6xf32>, tensor<2x3xi32>) {
  %shape = arith.constant dense<6> : tensor<1xi32>
  %u = tensor.cast %x : tensor<2x3xf32> to tensor<*xf32>
  %d = call @doubled(%u) : (tensor<*xf32>) -> tensor<*xf32>
  %v = scf.if %flag -> tensor<*xf32> {
    scf.yield %u : tensor<*xf32>
  } else {
    scf.yield %d : tensor<*xf32>
  }
  %r = tensor.reshape %v(%shape) : (tensor<*xf32>, tensor<1xi32>) -> tensor<6xf32>
  %b = tensor.bitcast %u : tensor<*xf32> to tensor<*xi32>
  %i = tensor.cast %b : tensor<*xi32> to tensor<2x3xi32>
  return %r, %i : tensor<6xf32>, tensor<2x3xi32>
}
// -----
func.func @reshapes(%x: tensor<?x4xf32>, %s: tensor<f32>) -> (tensor<?xf32>, tensor<f32>, tensor<?x2x2xf32>) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %e = tensor.expand_shape %x [[0], [1, 2]] output_shape [%n, 2, 2] : tensor<?x4xf32> into tensor<?x2x2xf32>
  %c = tensor.collapse_shape %e [[0, 1, 2]] : tensor<?x2x2xf32> into tensor<?xf32>
  %one = tensor.expand_shape %s [] output_shape [1, 1] : tensor<f32> into tensor<1x1xf32>
  %back = tensor.collapse_shape %one [] : tensor<1x1xf32> into tensor<f32>
  return %c, %back, %e : tensor<?xf32>, tensor<f32>, tensor<?x2x2xf32>
}
// -----
func.func @slices(%x: tensor<4x1x6xf32>, %i: index) -> (tensor<4x1x6xf32>, tensor<f32>, tensor<0xf32>, tensor<3xf32>) {
  %a = tensor.extract_slice %x[%i, 0, 1] [1, 1, 3] [1, 1, 2] : tensor<4x1x6xf32> to tensor<1x3xf32>
  %b = tensor.insert_slice %a into %x[0, 0, %i] [1, 1, 3] [1, 1, 1] : tensor<1x3xf32> into tensor<4x1x6xf32>
  %c = tensor.extract_slice %x[1, 0, 1] [1, 1, 1] [1, 1, 1] : tensor<4x1x6xf32> to tensor<f32>
  %d = tensor.extract_slice %x[1, 0, 1] [1, 1, 0] [1, 1, 1] : tensor<4x1x6xf32> to tensor<0xf32>
  %e = tensor.extract_slice %x[3, 0, 5] [1, 1, 3] [1, 1, -2] : tensor<4x1x6xf32> to tensor<3xf32>
  return %b, %c, %d, %e : tensor<4x1x6xf32>, tensor<f32>, tensor<0xf32>, tensor<3xf32>
}
// -----
func.func @pads(%x: tensor<2x?xf32>, %n: index, %v: f32) -> (tensor<?x?xf32>, tensor<5x?xf32>) {
  %p = tensor.pad %x nofold low[%n, 0] high[1, %n] {
  ^bb0(%i: index, %j: index):
    %k = arith.index_cast %j : index to i32
    %f = arith.sitofp %k : i32 to f32
    tensor.yield %f : f32
  } {note} : tensor<2x?xf32> to tensor<?x?xf32>
  %q = tensor.pad %x low[2, 1] high[1, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %v : f32
  } : tensor<2x?xf32> to tensor<5x?xf32>
  return %p, %q : tensor<?x?xf32>, tensor<5x?xf32>
}
// -----
func.func @elements(%a: i32, %n: index) -> (tensor<2x2xi32>, tensor<?x2xi32>, tensor<i32>, tensor<0xi32>, tensor<?x2xi32>) {
  %c7 = arith.constant 7 : i32
  %t = tensor.from_elements %a, %c7, %c7, %a : tensor<2x2xi32>
  %s = tensor.splat %a[%n] : tensor<?x2xi32>
  %z = tensor.from_elements %a : tensor<i32>
  %y = tensor.insert %c7 into %z[] : tensor<i32>
  %e = tensor.from_elements : tensor<0xi32>
  %c = tensor.concat dim(0) %t, %s, %t : (tensor<2x2xi32>, tensor<?x2xi32>, tensor<2x2xi32>) -> tensor<?x2xi32>
  return %t, %s, %y, %e, %c : tensor<2x2xi32>, tensor<?x2xi32>, tensor<i32>, tensor<0xi32>, tensor<?x2xi32>
}
// -----
func.func @wide_elements(%a: i64) -> (tensor<3xi64>, tensor<2xi4>) {
  %big = arith.constant 9007199254740993 : i64
  %low = arith.constant -9223372036854775808 : i64
  %t = tensor.from_elements %big, %a, %low : tensor<3xi64>
  %m = arith.constant -3 : i4
  %p = arith.constant 15 : i4
  %n = tensor.from_elements %m, %p : tensor<2xi4>
  return %t, %n : tensor<3xi64>, tensor<2xi4>
}
// -----
func.func @gather_and_scatter(%x: tensor<4x3xf32>) -> (tensor<2x1x3xf32>, tensor<4x3xf32>) {
  %i = arith.constant dense<[[3], [1]]> : tensor<2x1xindex>
  %j = arith.constant dense<[[0], [2]]> : tensor<2x1xi32>
  %g = tensor.gather %x[%i] gather_dims([0]) unique : (tensor<4x3xf32>, tensor<2x1xindex>) -> tensor<2x1x3xf32>
  %s = tensor.scatter %g into %x[%j] scatter_dims([0]) unique : (tensor<2x1x3xf32>, tensor<4x3xf32>, tensor<2x1xi32>) -> tensor<4x3xf32>
  return %g, %s : tensor<2x1x3xf32>, tensor<4x3xf32>
}
// -----
func.func @old_packing(%x: tensor<5x6xf32>, %v: f32) -> (tensor<2x3x3x2xf32>, tensor<5x6xf32>) {
  %e = tensor.empty() : tensor<2x3x3x2xf32>
  %p = tensor.pack %x padding_value(%v : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [3, 2] into %e : tensor<5x6xf32> -> tensor<2x3x3x2xf32>
  %u = tensor.unpack %p outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [3, 2] into %x : tensor<2x3x3x2xf32> -> tensor<5x6xf32>
  return %p, %u : tensor<2x3x3x2xf32>, tensor<5x6xf32>
}
// -----
func.func @encoded(%x: tensor<4xf32, "a hint">) -> tensor<4xf32, "a hint"> {
  %r = arith.mulf %x, %x : tensor<4xf32, "a hint">
  return %r : tensor<4xf32, "a hint">
}
// -----
func.func @never_run(%x: tensor<4xf32>) -> index {
  %false = arith.constant false
  %c5 = arith.constant 5 : index
  %r = scf.if %false -> index {
    %d = tensor.dim %x, %c5 : tensor<4xf32>
    scf.yield %d : index
  } else {
    scf.yield %c5 : index
  }
  return %r : index
}
