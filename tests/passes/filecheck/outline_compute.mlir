// RUN: tilewright opt %s --outline-compute=strategy=all | filecheck %s
// RUN: tilewright opt %s --outline-compute --verify-diagnostics | filecheck %s --check-prefix=BALANCED
// RUN: tilewright opt %s --outline-compute=strategy=none | filecheck %s --check-prefix=NONE

// NONE-NOT: call

!square = memref<32x32xf32>
#same = affine_map<(i, j) -> (i, j)>

// The first two arguments are one buffer at the second call, so only the output keeps noalias.
// CHECK: func private @matmul_outlined_0(%{{[^:]+}}: memref<32x32xf32>, %{{[^:]+}}: memref<32x32xf32>, %{{[^:]+}}: memref<32x32xf32> {llvm.noalias}) attributes {no_inline
// CHECK-NEXT: linalg.matmul
// CHECK: func private @generic_outlined_0(%{{[^:]+}}: memref<32x32xf32> {llvm.noalias}, %{{[^:]+}}: memref<32x32xbf16> {llvm.noalias}, %{{[^:]+}}: f32)
// CHECK-NEXT: arith.constant 0.0
// CHECK-LABEL: func @shared
// CHECK-COUNT-2: call @matmul_outlined_0
// CHECK-NEXT: call @generic_outlined_0(%d, %out, %scale)

// BALANCED-LABEL: func @shared
// BALANCED-COUNT-2: call @matmul_outlined_0
// BALANCED-NEXT: linalg.generic
func.func @shared(%a: !square, %b: !square, %out: memref<32x32xbf16>, %scale: f32) {
  %zero = arith.constant 0.0 : f32
  %c = memref.alloc() : !square
  %d = memref.alloc() : !square
  linalg.matmul ins(%a, %b : !square, !square) outs(%c : !square)
  linalg.matmul ins(%c, %c : !square, !square) outs(%d : !square)
  // expected-remark @below {{no other op would share the function}}
  linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]} ins(%d : !square) outs(%out : memref<32x32xbf16>) {
  ^bb0(%x: f32, %old: bf16):
    %scaled = arith.mulf %x, %scale : f32
    %positive = arith.maximumf %scaled, %zero : f32
    %narrow = arith.truncf %positive : f32 to bf16
    linalg.yield %narrow : bf16
  }
  return
}

// Two halves of one buffer do not alias, and their offsets do not keep the ops from sharing.
// CHECK: func private @copy_outlined_0(%{{[^:]+}}: memref<4xi8, strided<[1], offset: ?>> {llvm.noalias}, %{{[^:]+}}: memref<4xi8, strided<[1], offset: ?>> {llvm.noalias})
// CHECK-LABEL: func @small
// CHECK: call @copy_outlined_0
// CHECK: call @copy_outlined_0

// BALANCED-LABEL: func @small
// BALANCED-NOT: call
func.func @small(%a: memref<8xi8>) {
  %low = memref.subview %a[0] [4] [1] : memref<8xi8> to memref<4xi8, strided<[1]>>
  %high = memref.subview %a[4] [4] [1] : memref<8xi8> to memref<4xi8, strided<[1], offset: 4>>
  // expected-remark @below {{too little work to hide the cost of a call}}
  linalg.copy ins(%low : memref<4xi8, strided<[1]>>) outs(%high : memref<4xi8, strided<[1], offset: 4>>)
  linalg.copy ins(%high : memref<4xi8, strided<[1], offset: 4>>) outs(%low : memref<4xi8, strided<[1]>>)
  return
}

// Two arguments may be one array.
// CHECK: func private @exp_outlined_0(%{{[^:]+}}: memref<4xf32>, %{{[^:]+}}: memref<4xf32>) attributes
func.func @arguments(%a: memref<4xf32>, %b: memref<4xf32>) {
  linalg.exp ins(%a : memref<4xf32>) outs(%b : memref<4xf32>)
  return
}
