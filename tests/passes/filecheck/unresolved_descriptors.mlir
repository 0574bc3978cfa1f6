// RUN: tilewright opt %s --split-input-file --verify-diagnostics --resolve-buffer-descriptors | filecheck %s

func.func @argument(%a: memref<8xf32>) -> index {
  %t = memref.subview %a[2] [4] [1] : memref<8xf32> to memref<4xf32, strided<[1], offset: 2>>
  // expected-error @+1 {{unable to resolve the strided buffer descriptor of an argument}}
  %base, %offset, %size, %stride = vmvx.get_buffer_descriptor %t : memref<4xf32, strided<[1], offset: 2>> -> !util.buffer, index, index, index
  return %offset : index
}

// -----

func.func private @make() -> memref<?xf32>
func.func @result_of_call() -> index {
  %a = call @make() : () -> memref<?xf32>
  // expected-error-re @below {{descriptor of the result of func.{{[a-z]+}}}}
  %base, %offset, %size, %stride = memref.extract_strided_metadata %a : memref<?xf32> -> memref<f32>, index, index, index
  return %size : index
}

// -----

// CHECK-LABEL: func @allocation
// CHECK-NOT: extract_strided_metadata
// CHECK: return %n
func.func @allocation(%n: index) -> index {
  %a = memref.alloc(%n) : memref<?xf32>
  %base, %offset, %size, %stride = memref.extract_strided_metadata %a : memref<?xf32> -> memref<f32>, index, index, index
  return %size : index
}
