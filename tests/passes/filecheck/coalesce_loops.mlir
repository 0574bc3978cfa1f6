// RUN: tilewright opt %s --verify-diagnostics --remarks --coalesce-loops | filecheck %s

func.func private @use(index, index)

// CHECK-LABEL: func @powers_of_two
// CHECK: scf.for %[[N:[^ ]+]] = %c0{{.*}} to %c40 step %c1
// CHECK: %[[I:.+]] = arith.shrui %[[N]], %c3
// CHECK: %[[J:.+]] = arith.andi %[[N]], %c7
// CHECK-NOT: scf.for
// CHECK: call @use(%[[I]], %[[J]])
func.func @powers_of_two() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %five = arith.constant 5 : index
  scf.for %a = %c0 to %five step %c1 {
    %eight = arith.constant 8 : index
    scf.for %b = %c0 to %eight step %c1 {
      %sum = arith.addi %a, %b : index
      func.call @use(%a, %b) : (index, index) -> ()
    }
  }
  return
}

// CHECK-LABEL: func @counters
// CHECK-NOT: {{div|rem}}
// CHECK: scf.for {{.*}} iter_args(%[[I:[^ ]+]] = %{{[^,]+}}, %[[J:[^ ]+]] = %{{.+}}) -> (index, index)
// CHECK-NEXT: call @use(%[[I]], %[[J]])
// CHECK-NOT: {{div|rem}}
// CHECK: return
func.func @counters(%m: index, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %m step %c1 {
    scf.for %j = %c0 to %n step %c1 {
      func.call @use(%i, %j) : (index, index) -> ()
    }
  }
  return
}

// CHECK-LABEL: func @parallel
// CHECK: scf.parallel (%[[N:[^)]+]]) = (%{{.+}}) to (%c18)
// CHECK: arith.divui %[[N]], %c6
// CHECK: arith.remui %[[N]], %c6
func.func @parallel() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %three = arith.constant 3 : index
  %six = arith.constant 6 : index
  scf.parallel (%i, %j) = (%c0, %c0) to (%three, %six) step (%c1, %c1) {
    func.call @use(%i, %j) : (index, index) -> ()
  }
  return
}

// CHECK-LABEL: func @affine_tile
// CHECK: affine.for %tile = 0 to 64 step 8
// CHECK: affine.for %[[N:[^ ]+]] = 0 to 24 {
// CHECK-NEXT: %[[I:.+]] = affine.apply #{{.+}}(%[[N]], %{{.+}})
// CHECK-NEXT: %[[J:.+]] = affine.apply #{{.+}}(%[[N]])
// CHECK-NEXT: affine.store %x, %a[%[[I]], %[[J]]]
func.func @affine_tile(%a: memref<64x6xf32>, %x: f32) {
  affine.for %tile = 0 to 64 step 8 {
    // expected-remark @below {{its bounds change with an outer loop}}
    affine.for %i = affine_map<(t) -> (t)>(%tile) to affine_map<(t) -> (t + 8)>(%tile) {
      affine.for %j = 1 to 6 step 2 {
        affine.store %x, %a[%i, %j] : memref<64x6xf32>
      }
    }
  }
  return
}

// CHECK-LABEL: func @refusals
// CHECK-COUNT-6: scf.for
func.func @refusals(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    // expected-remark @below {{its bounds change with an outer loop}}
    scf.for %j = %c0 to %i step %c1 {
      func.call @use(%i, %j) : (index, index) -> ()
    }
  }
  scf.for %i = %c0 to %n step %c1 {
    func.call @use(%i, %i) : (index, index) -> ()
    // expected-remark @below {{the nest is not perfect}}
    scf.for %j = %c0 to %n step %c1 {
      func.call @use(%i, %j) : (index, index) -> ()
    }
  }
  affine.for %i = 0 to 4 {
    // expected-remark @below {{its bounds change with an outer loop}}
    affine.for %j = 0 to affine_map<(i) -> (i)>(%i) {
      // expected-remark @below {{a trip count is no affine symbol}}
      affine.for %k = 0 to 4 {
      }
    }
  }
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%outer = %c1) -> index {
    // expected-remark @below {{it does not carry exactly the values of the loop around it}}
    %s = scf.for %j = %c0 to %n step %c1 iter_args(%inner = %outer) -> index {
      %t = arith.addi %inner, %outer : index
      scf.yield %t : index
    }
    scf.yield %s : index
  }
  return %r : index
}
