// RUN: tilewright opt %s --verify-diagnostics --serialize-inner-loops | filecheck %s

// CHECK-LABEL: func @main
// CHECK: scf.parallel (%{{[^,]*}}) =
// CHECK-NEXT: scf.for
// CHECK: scf.parallel (%i, %j)
func.func @main(%a: memref<?x?xindex>, %n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.parallel (%k, %l) = (%c0, %c0) to (%n, %n) step (%c1, %c1) {
    memref.store %k, %a[%k, %l] : memref<?x?xindex>
    scf.reduce
  }
  // expected-remark @below {{the loop has results}}
  %sum = scf.parallel (%i, %j) = (%c0, %c0) to (%n, %n) step (%c1, %c1) init (%c0) -> index {
    scf.reduce(%j : index) {
    ^bb0(%x: index, %y: index):
      %s = arith.addi %x, %y : index
      scf.reduce.return %s : index
    }
  }
  return %sum : index
}
