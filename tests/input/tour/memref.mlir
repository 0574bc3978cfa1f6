// The forms of memref, bufferization and vector. Each part is a program of its own.
memref.global "private" constant @table : memref<2xf32> = dense<[1.0, 2.0]> {alignment = 64}
func.func @spaces(%x: f32) -> f32 {
  %c1 = arith.constant 1 : index
  %g = memref.get_global @table : memref<2xf32>
  %a = memref.alloc() {alignment = 16} : memref<2xf32, 3>
  %b = memref.alloca(%c1) : memref<?xf32, #gpu.address_space<workgroup>>
  memref.copy %g, %a : memref<2xf32> to memref<2xf32, 3>
  memref.prefetch %a[%c1], read, locality<1>, data : memref<2xf32, 3>
  %c = memref.memory_space_cast %a : memref<2xf32, 3> to memref<2xf32>
  %r = memref.load %c[%c1] {nontemporal = true} : memref<2xf32>
  memref.dealloc %a : memref<2xf32, 3>
  return %r : f32
}
// -----
func.func @views(%m: memref<4x6xf32>, %i: index) -> (f32, index, index, f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %s = memref.subview %m[%i, 0] [2, 3] [1, 2] : memref<4x6xf32> to memref<2x3xf32, strided<[6, 2], offset: ?>>
  %t = memref.transpose %s (i, j) -> (j, i) : memref<2x3xf32, strided<[6, 2], offset: ?>> to memref<3x2xf32, strided<[2, 6], offset: ?>>
  %v = memref.load %t[%c1, %c0] : memref<3x2xf32, strided<[2, 6], offset: ?>>
  %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %t : memref<3x2xf32, strided<[2, 6], offset: ?>> -> memref<f32>, index, index, index, index, index
  %u = memref.cast %m : memref<4x6xf32> to memref<*xf32>
  %rank = memref.rank %u : memref<*xf32>
  %flat = memref.reinterpret_cast %u to offset: [2], sizes: [5], strides: [3] : memref<*xf32> to memref<5xf32, strided<[3], offset: 2>>
  %w = memref.load %flat[%i] : memref<5xf32, strided<[3], offset: 2>>
  return %v, %offset, %rank, %w : f32, index, index, f32
}
// -----
func.func @old_alignment(%m: memref<4xf32>) -> tensor<4xf32> {
  memref.assume_alignment %m, 4 : memref<4xf32>
  %t = bufferization.to_tensor %m restrict : memref<4xf32>
  %b = bufferization.to_memref %t : memref<4xf32>
  %r = bufferization.to_tensor %b : memref<4xf32>
  return %r : tensor<4xf32>
}
// -----
func.func @buffers(%t: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %t, %c0 : tensor<?xf32>
  %e = bufferization.alloc_tensor(%n) {memory_space = 1 : i64} : tensor<?xf32>
  %f = bufferization.materialize_in_destination %t in %e : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %m = bufferization.to_buffer %f read_only : tensor<?xf32> to memref<?xf32, strided<[?], offset: ?>>
  %a = memref.assume_alignment %m, 4 : memref<?xf32, strided<[?], offset: ?>>
  %d = memref.distinct_objects %a : memref<?xf32, strided<[?], offset: ?>>
  %r = bufferization.to_tensor %d restrict : memref<?xf32, strided<[?], offset: ?>> to tensor<?xf32>
  return %r : tensor<?xf32>
}
// -----
func.func @vectors(%a: tensor<3x5xf32>, %m: memref<8xf32>, %i: index) -> (tensor<3x5xf32>, f32) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %v = vector.transfer_read %a[%c0, %i], %zero {in_bounds = [true, false]} : tensor<3x5xf32>, vector<2x4xf32>
  %t = vector.transpose %v, [1, 0] : vector<2x4xf32> to vector<4x2xf32>
  %z = vector.broadcast %zero : f32 to vector<2x2xf32>
  %p = vector.contract {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"], kind = #vector.kind<add>} %v, %t, %z : vector<2x4xf32>, vector<4x2xf32> into vector<2x2xf32>
  %w = vector.transfer_write %p, %a[%i, %c0] : vector<2x2xf32>, tensor<3x5xf32>
  %l = vector.load %m[%i] : memref<8xf32>, vector<4xf32>
  %row = vector.extract %v[1] : vector<4xf32> from vector<2x4xf32>
  %s = vector.shuffle %l, %row [0, 5, 2, 7] : vector<4xf32>, vector<4xf32>
  %part = vector.extract_strided_slice %s {offsets = [1], sizes = [2], strides = [1]} : vector<4xf32> to vector<2xf32>
  %sums = vector.multi_reduction <add>, %v, %part [1] : vector<2x4xf32> to vector<2xf32>
  %mask = vector.constant_mask [1] : vector<2xi1>
  vector.maskedstore %m[%i], %mask, %sums : memref<8xf32>, vector<2xi1>, vector<2xf32>
  %r = vector.reduction <maximumf>, %sums : vector<2xf32> into f32
  return %w, %r : tensor<3x5xf32>, f32
}
// -----
memref.global "private" constant @table : memref<4xf32> = dense<2.0> alignment = 64
func.func private @same(%x: f32) -> f32 {
  return %x : f32
}
func.func @newest_properties(%x: f32) -> (f32, f32) {
  %c0 = arith.constant 0 : index
  %g = memref.get_global @table : memref<4xf32>
  %a = memref.alloca() alignment = 16 : memref<4xf32>
  %v = vector.load %g[%c0] alignment = 4 nontemporal = true : memref<4xf32>, vector<4xf32>
  %w = vector.broadcast %x : f32 to vector<2x4xf32>
  %s:2 = vector.scan <add>, %w, %v reduction_dim = 0, inclusive = false : vector<2x4xf32>, vector<4xf32>
  vector.store %s#1, %a[%c0] : memref<4xf32>, vector<4xf32>
  %l = memref.load %a[%c0] alignment(4) nontemporal(true) : memref<4xf32>
  %r = call @same(%l) <no_inline> : (f32) -> f32
  return %l, %r : f32, f32
}
