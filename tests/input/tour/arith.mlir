// The forms of the arith and math dialects. Each part is a program of its own.
func.func @flags(%a: tensor<5xi32>, %x: tensor<5xf32>) -> (tensor<5xi32>, tensor<5xf32>, tensor<5xi1>, tensor<5xf64>) {
  %s = arith.addi %a, %a overflow<nsw, nuw> : tensor<5xi32>
  %t = arith.shli %s, %a overflow<none> : tensor<5xi32>
  %m = arith.mulf %x, %x fastmath<fast> : tensor<5xf32>
  %n = math.sqrt %m fastmath<nnan,ninf> {note = 1 : i8} : tensor<5xf32>
  %c = arith.cmpf uge, %n, %m fastmath<contract> : tensor<5xf32>
  %w = arith.extf %n fastmath<afn> : tensor<5xf32> to tensor<5xf64>
  return %t, %n, %c, %w : tensor<5xi32>, tensor<5xf32>, tensor<5xi1>, tensor<5xf64>
}
// -----
func.func @newer_flags(%a: i32) -> (i8, i32) {
  %t = arith.trunci %a overflow<nsw> : i32 to i8
  %d = arith.divsi %a, %a exact : i32
  return %t, %d : i8, i32
}
// -----
func.func @newest_flags(%a: i32, %h: f16) -> (i64, f32, index, bf16, i32, i1, f16) {
  %e = arith.extui %a nneg : i32 to i64
  %f = arith.uitofp %a nneg : i32 to f32
  %i = arith.index_castui %a nneg : i32 to index
  %b = arith.convertf %h : f16 to bf16
  %c9 = arith.constant 9 : i32
  %d, %borrow = arith.subui_extended %a, %c9 : i32, i1
  %small = arith.constant -1.0e-6 : f16
  %p = arith.mulf %h, %small : f16
  %z = arith.flush_denormals %p : f16
  %m = arith.minimumnumf %z, %h : f16
  return %e, %f, %i, %b, %d, %borrow, %m : i64, f32, index, bf16, i32, i1, f16
}
// -----
func.func @rounding(%x: tensor<19xf32>, %d: tensor<19xf64>) -> (tensor<19xi16>, tensor<19xi16>, tensor<19xi16>, tensor<19xi16>, tensor<19xi32>) {
  %a = arith.truncf %x downward : tensor<19xf32> to tensor<19xf16>
  %b = arith.truncf %x upward : tensor<19xf32> to tensor<19xbf16>
  %c = arith.truncf %d toward_zero : tensor<19xf64> to tensor<19xf16>
  %e = arith.truncf %x to_nearest_away : tensor<19xf32> to tensor<19xbf16>
  %f = arith.truncf %d upward : tensor<19xf64> to tensor<19xf32>
  %0 = arith.bitcast %a : tensor<19xf16> to tensor<19xi16>
  %1 = arith.bitcast %b : tensor<19xbf16> to tensor<19xi16>
  %2 = arith.bitcast %c : tensor<19xf16> to tensor<19xi16>
  %3 = arith.bitcast %e : tensor<19xbf16> to tensor<19xi16>
  %4 = arith.bitcast %f : tensor<19xf32> to tensor<19xi32>
  return %0, %1, %2, %3, %4 : tensor<19xi16>, tensor<19xi16>, tensor<19xi16>, tensor<19xi16>, tensor<19xi32>
}
// -----
func.func @extended(%a: tensor<3xi64>, %i: index) -> (tensor<3xi64>, tensor<3xi1>, tensor<3xi64>, index) {
  %k = arith.constant dense<[-1, 0x7FFFFFFFFFFFFFFF, 18446744073709551613]> : tensor<3xi64>
  %sum, %carry = arith.addui_extended %a, %k : tensor<3xi64>, tensor<3xi1>
  %low, %high = arith.mulsi_extended %a, %k : tensor<3xi64>
  %p:2 = arith.mului_extended %i, %i : index
  return %sum, %carry, %high, %p#0 : tensor<3xi64>, tensor<3xi1>, tensor<3xi64>, index
}
// -----
func.func @constants() -> (f32, f16, i1, tensor<2xf32>, tensor<2x2xi1>, tensor<0x3xf32>, tensor<2xindex>, i64, f64, tensor<10xi1>) {
  %a = arith.constant 0x7F800000 : f32
  %b = arith.constant -1.5E+2 : f16
  %c = arith.constant {note} true
  %d = arith.constant dense<"0x0000803F00000040"> : tensor<2xf32>
  %e = arith.constant dense<[[true, false], [false, true]]> : tensor<2x2xi1>
  %f = arith.constant dense<> : tensor<0x3xf32>
  %g = arith.constant dense<[1, -2]> : tensor<2xindex>
  %h = arith.constant 42
  %i = arith.constant 2.5
  %j = arith.constant dense<1> : tensor<10xi1>
  return %a, %b, %c, %d, %e, %f, %g, %h, %i, %j : f32, f16, i1, tensor<2xf32>, tensor<2x2xi1>, tensor<0x3xf32>, tensor<2xindex>, i64, f64, tensor<10xi1>
}
// -----
func.func @sparse() -> (tensor<3x4xf32>, tensor<4xi32>, tensor<2xi8>) {
  %a = arith.constant sparse<[[0, 1], [2, 3]], [1.5, -2.0]> : tensor<3x4xf32>
  %b = arith.constant sparse<[[1], [3]], 7> : tensor<4xi32>
  %c = arith.constant sparse<> : tensor<2xi8>
  return %a, %b, %c : tensor<3x4xf32>, tensor<4xi32>, tensor<2xi8>
}
// -----
func.func @resource() -> tensor<2xi32> {
  %a = arith.constant dense_resource<blob> : tensor<2xi32>
  return %a : tensor<2xi32>
}
{-# dialect_resources: { builtin: { blob: "0x040000000100000002000000" } } #-}
// -----
func.func @functions(%x: tensor<4xf32>, %n: tensor<4xi32>) -> (tensor<4xf32>, tensor<4xi32>, tensor<4xf32>) {
  %p = math.fpowi %x, %n : tensor<4xf32>, tensor<4xi32>
  %i = math.ipowi %n, %n : tensor<4xi32>
  %f = math.fma %x, %x, %p : tensor<4xf32>
  %a = math.atan2 %f, %x : tensor<4xf32>
  return %p, %i, %a : tensor<4xf32>, tensor<4xi32>, tensor<4xf32>
}
// -----
func.func @newer_functions(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xi1>) {
  %s, %c = math.sincos %x : tensor<4xf32>
  %top = math.absf %y : tensor<4xf32>
  %bottom = arith.negf %top : tensor<4xf32>
  %k = math.clampf %s to [%bottom, %top] : tensor<4xf32>
  %n = math.isnormal %c : tensor<4xf32>
  return %k, %c, %n : tensor<4xf32>, tensor<4xf32>, tensor<4xi1>
}
// -----
func.func @odd_widths(%a: tensor<4xi16>, %b: tensor<4xi32>) -> (tensor<4xi32>, tensor<4xf32>, tensor<4xi1>) {
  %k = arith.constant dense<[140737488355327, -5, -140737488355328, 77]> : tensor<4xi48>
  %w = arith.extsi %a : tensor<4xi16> to tensor<4xi48>
  %s = arith.addi %w, %k : tensor<4xi48>
  %h = arith.shrsi %s, %w : tensor<4xi48>
  %u = arith.divui %h, %w : tensor<4xi48>
  %t = arith.trunci %u : tensor<4xi48> to tensor<4xi32>
  %f = arith.sitofp %s : tensor<4xi48> to tensor<4xf32>
  %n = arith.trunci %b : tensor<4xi32> to tensor<4xi3>
  %m = arith.muli %n, %n : tensor<4xi3>
  %c = arith.cmpi slt, %m, %n : tensor<4xi3>
  return %t, %f, %c : tensor<4xi32>, tensor<4xf32>, tensor<4xi1>
}
// -----
func.func @signs(%a: tensor<3xui8>) -> tensor<3xsi16> {
  %s = builtin.unrealized_conversion_cast %a : tensor<3xui8> to tensor<3xi8>
  %w = arith.extui %s : tensor<3xi8> to tensor<3xi16>
  %r = tensor.bitcast %w : tensor<3xi16> to tensor<3xsi16>
  return %r : tensor<3xsi16>
}
