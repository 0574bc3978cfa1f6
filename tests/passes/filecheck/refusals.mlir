// RUN: tilewright opt %s --verify-diagnostics --linalg-promote-subviews --linalg-tile=tile-sizes=3 --outline-compute=strategy=all | filecheck %s

#same = affine_map<(i) -> (i)>
!tile = memref<4xf32, strided<[1]>>

// A copy would hide what the op has written from its own loads.
// CHECK-LABEL: func @reads_its_output
// CHECK-NOT: memref.alloc
func.func @reads_its_output(%a: memref<8xf32>, %i: index) {
  %t = memref.subview %a[0] [4] [1] : memref<8xf32> to !tile
  // expected-remark @below {{its body accesses memory}}
  linalg.generic {indexing_maps = [#same], iterator_types = ["reduction"]} outs(%t : !tile) {
  ^bb0(%old: f32):
    %x = memref.load %a[%i] : memref<8xf32>
    linalg.yield %x : f32
  }
  return
}

// CHECK-LABEL: func @blocked_tensor
// CHECK-NEXT: linalg.generic
func.func @blocked_tensor(%a: tensor<4x2xf32>, %b: tensor<8xf32>) -> tensor<8xf32> {
  // expected-remark @below {{linalg-promote-subviews leaves linalg.generic as it is: it works on tensors}}
  // expected-remark @below {{tiles of 3 along loop 0 are not slices of every operand}}
  // expected-remark @below {{outline-compute leaves linalg.generic as it is: it works on tensors}}
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i floordiv 2, i mod 2)>, #same], iterator_types = ["parallel"]} ins(%a : tensor<4x2xf32>) outs(%b : tensor<8xf32>) {
  ^bb0(%x: f32, %old: f32):
    linalg.yield %x : f32
  } -> tensor<8xf32>
  return %r : tensor<8xf32>
}
