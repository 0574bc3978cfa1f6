// RUN: tilewright opt %s --verify-diagnostics --prune-checks | filecheck %s

// CHECK-LABEL: func @main
// CHECK: "first"
// CHECK-NOT: "follows"
// CHECK: "new"
func.func @main(%m: index, %n: index, %k: index) {
  %equal = arith.cmpi eq, %m, %n : index
  cf.assert %equal, "first"
  %mirrored = arith.cmpi eq, %n, %m : index
  cf.assert %mirrored, "follows"
  %other = arith.cmpi eq, %n, %k : index
  cf.assert %other, "new"
  return
}
