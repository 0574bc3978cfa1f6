// RUN: tilewright opt %s --verify-diagnostics --plan-memory --simplify | filecheck %s

// CHECK-LABEL: func @main
// CHECK: tw.workspace
// CHECK: memref.view %{{.*}}[%[[FIRST:.*]]][] {{.*}} to memref<64xf32>
// CHECK: memref.view %{{.*}}[%[[FIRST]]][] {{.*}} to memref<64xi32>
// CHECK: %returned = memref.alloc
func.func @main(%x: memref<64xf32>, %y: memref<64xi32>) -> memref<64xf32> {
  %early = memref.alloc() : memref<64xf32>
  memref.copy %x, %early : memref<64xf32> to memref<64xf32>
  memref.dealloc %early : memref<64xf32>
  %late = memref.alloc() : memref<64xi32>
  memref.copy %y, %late : memref<64xi32> to memref<64xi32>
  memref.dealloc %late : memref<64xi32>
  %returned = memref.alloc() : memref<64xf32>
  return %returned : memref<64xf32>
}
