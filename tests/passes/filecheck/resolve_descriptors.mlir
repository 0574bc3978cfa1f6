// RUN: tilewright opt %s --split-input-file --iree-vmvx-resolve-buffer-descriptors="allow-unresolved=true" --canonicalize | filecheck %s

// An argument is asked once; what its type states folds.
// CHECK: #[[OFFSET:.+]] = affine_map<()[s0, s1] -> (s0 * 96 + s1)>
// CHECK: func @tile_of_argument
// CHECK-DAG: %[[BASE:[^,]+]], {{.*}} = memref.extract_strided_metadata %a
// CHECK-DAG: %[[AT:.+]] = affine.apply #[[OFFSET]]()[%i, %j]
// CHECK: return %[[BASE]], %[[AT]], %c32, %c16, %c96, %c1
#tile = affine_map<(d0, d1)[s0] -> (d0 * 96 + s0 + d1)>
func.func @tile_of_argument(%a: memref<200x96xf32>, %i: index, %j: index) -> (memref<f32>, index, index, index, index, index) {
  %t = memref.subview %a[%i, %j] [32, 16] [1, 1] : memref<200x96xf32> to memref<32x16xf32, #tile>
  %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %t : memref<32x16xf32, #tile> -> memref<f32>, index, index, index, index, index
  return %base, %offset, %sizes#0, %sizes#1, %strides#0, %strides#1 : memref<f32>, index, index, index, index, index
}

// -----

// Offsets scale by the source's strides, not by the stepped ones: (1 + 2 * 2) * 20 + 2 + 1 * 3.
// CHECK-LABEL: func @nested_and_stepped
// CHECK-NOT: extract_strided_metadata
// CHECK: return %c105, %c80, %c6
func.func @nested_and_stepped() -> (index, index, index) {
  %a = memref.alloc() : memref<20x20xi16>
  %t = memref.subview %a[1, 2] [8, 6] [2, 3] : memref<20x20xi16> to memref<8x6xi16, strided<[40, 3], offset: 22>>
  %u = memref.subview %t[2, 1] [3, 2] [2, 2] : memref<8x6xi16, strided<[40, 3], offset: 22>> to memref<3x2xi16, strided<[80, 6], offset: 105>>
  %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %u : memref<3x2xi16, strided<[80, 6], offset: 105>> -> memref<i16>, index, index, index, index, index
  return %offset, %strides#0, %strides#1 : index, index, index
}

// -----

// A buffer's descriptor says nothing statically. The dropped dimension is the middle one.
// CHECK: #[[OFFSET:.+]] = affine_map<()[s0, s1, s2, s3, s4] -> (s0 + s1 * s2 + s3 * s4)>
// CHECK: func @buffer_of_argument
// CHECK: %[[BASE:[^,]+]], %[[START:[^,]+]], %{{[^,]+}}, %{{[^,]+}}, %{{[^,]+}}, %[[S0:[^,]+]], %[[S1:[^,]+]], %[[S2:[^ ]+]] = vmvx.get_buffer_descriptor %a
// CHECK: %[[AT:.+]] = affine.apply #[[OFFSET]]()[%[[START]], %i, %[[S0]], %j, %[[S1]]]
// CHECK: return %[[BASE]], %[[AT]], %c5, %c3, %[[S0]], %[[S2]]
func.func @buffer_of_argument(%a: memref<9x12x4xf32>, %i: index, %j: index) -> (!util.buffer, index, index, index, index, index) {
  %t = memref.subview %a[%i, %j, 0] [5, 1, 3] [1, 1, 1] : memref<9x12x4xf32> to memref<5x3xf32, strided<[48, 1], offset: ?>>
  %base, %offset, %sizes:2, %strides:2 = vmvx.get_buffer_descriptor %t : memref<5x3xf32, strided<[48, 1], offset: ?>> -> !util.buffer, index, index, index, index, index
  return %base, %offset, %sizes#0, %sizes#1, %strides#0, %strides#1 : !util.buffer, index, index, index, index, index
}

// -----

// CHECK-LABEL: func @buffer_of_binding
// CHECK-DAG: %[[RAW:.+]] = vmvx.get_raw_interface_binding_buffer set(0) binding(2)
// CHECK-DAG: %[[SIZE:.+]] = util.sizeof index
// CHECK-DAG: %[[AT:.+]] = arith.divui %bytes, %[[SIZE]]
// CHECK: return %[[RAW]], %[[AT]], %m, %n, %n, %c1
func.func @buffer_of_binding(%bytes: index, %m: index, %n: index) -> (!util.buffer, index, index, index, index, index) {
  %a = hal.interface.binding.subspan set(0) binding(2) type(storage_buffer) alignment(64) offset(%bytes) : memref<?x?xindex>{%m, %n}
  %base, %offset, %sizes:2, %strides:2 = vmvx.get_buffer_descriptor %a : memref<?x?xindex> -> !util.buffer, index, index, index, index, index
  return %base, %offset, %sizes#0, %sizes#1, %strides#0, %strides#1 : !util.buffer, index, index, index, index, index
}

// CHECK-LABEL: func @constant_byte_offset
// CHECK: return %c64
func.func @constant_byte_offset() -> index {
  %bytes = arith.constant 128 : index
  %a = hal.interface.binding.subspan set(0) binding(0) type(storage_buffer) offset(%bytes) : memref<8xbf16, strided<[1], offset: ?>>
  %base, %offset, %size, %stride = vmvx.get_buffer_descriptor %a : memref<8xbf16, strided<[1], offset: ?>> -> !util.buffer, index, index, index
  return %offset : index
}

// CHECK-LABEL: func @binding_with_dynamic_offset
// CHECK-DAG: %[[BASE:.+]] = memref.reinterpret_cast %a to offset: [0], sizes: [], strides: []
// CHECK-DAG: %[[AT:.+]] = arith.divui %bytes, %c4
// CHECK: return %[[BASE]], %[[AT]], %c24
func.func @binding_with_dynamic_offset(%bytes: index) -> (memref<f32>, index, index) {
  %a = hal.interface.binding.subspan set(0) binding(1) type(storage_buffer) offset(%bytes) : memref<16x24xf32, strided<[24, 1], offset: ?>>
  %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %a : memref<16x24xf32, strided<[24, 1], offset: ?>> -> memref<f32>, index, index, index, index, index
  return %base, %offset, %strides#0 : memref<f32>, index, index
}

// CHECK-LABEL: func @binding_of_plain_type
// CHECK: %[[BASE:.+]] = memref.reinterpret_cast %a to offset: [0], sizes: [], strides: []
// CHECK: return %[[BASE]], %c0
func.func @binding_of_plain_type(%bytes: index) -> (memref<f32>, index) {
  %a = hal.interface.binding.subspan set(0) binding(1) type(storage_buffer) offset(%bytes) : memref<16xf32>
  %base, %offset, %size, %stride = memref.extract_strided_metadata %a : memref<16xf32> -> memref<f32>, index, index, index
  return %base, %offset : memref<f32>, index
}

// CHECK-LABEL: func @buffer_of_allocation
// CHECK: %[[BASE:.+]] = {{.*}}unrealized_conversion_cast %a
// CHECK: return %[[BASE]], %c0, %n, %c7, %c7, %c1
func.func @buffer_of_allocation(%n: index) -> (!util.buffer, index, index, index, index, index) {
  %a = memref.alloca(%n) : memref<?x7xf32>
  %base, %offset, %sizes:2, %strides:2 = vmvx.get_buffer_descriptor %a : memref<?x7xf32> -> !util.buffer, index, index, index, index, index
  return %base, %offset, %sizes#0, %sizes#1, %strides#0, %strides#1 : !util.buffer, index, index, index, index, index
}

// -----

memref.global "private" constant @table : memref<4x6x5xf32> = dense<1.0>

// CHECK-LABEL: func @reshaped_global
// CHECK: %[[BASE:.+]] = memref.reinterpret_cast %a to offset: [0], sizes: [], strides: []
// CHECK: return %[[BASE]], %c0, %c3, %c8, %c40, %c5
func.func @reshaped_global() -> (memref<f32>, index, index, index, index, index) {
  %a = memref.get_global @table : memref<4x6x5xf32>
  %b = memref.collapse_shape %a [[0, 1], [2]] : memref<4x6x5xf32> into memref<24x5xf32>
  %c = memref.expand_shape %b [[0, 1], [2]] output_shape [3, 8, 5] : memref<24x5xf32> into memref<3x8x5xf32>
  %d = memref.cast %c : memref<3x8x5xf32> to memref<?x?x5xf32>
  %base, %offset, %sizes:3, %strides:3 = memref.extract_strided_metadata %d : memref<?x?x5xf32> -> memref<f32>, index, index, index, index, index, index, index
  return %base, %offset, %sizes#0, %sizes#1, %strides#0, %strides#1 : memref<f32>, index, index, index, index, index
}
