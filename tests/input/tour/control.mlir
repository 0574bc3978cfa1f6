// The forms of func, scf, cf and affine. Each part is a program of its own.
#location = loc("model.py":3:4)
!pair = tensor<2xf32>
module @named attributes {other.note = "über", other.nested = {list = [1, 2.0, unit, @f::@g, i32], flags = array<i1: true>}, other.attribute = #other.thing<"a>b", [1]>} {
  func.func private @declared(f32) -> f32
  func.func nested @"odd name"(%x: !pair {other.hint = 1} loc("x")) -> (!pair {other.hint}) attributes {other.flag} {
    return %x : !pair loc(fused["a", callsite("b" at #location)])
  } loc(#location)
  func.func public @calls(%x-y.z$: !pair) -> !pair {
    %f = constant @"odd name" : (!pair) -> !pair
    %r = call_indirect %f(%x-y.z$) : (!pair) -> !pair
    func.return %r : !pair
  }
}
// -----
module {
  module @inner {
    func.func @nested_module(%x: f32) -> f32 {
      return %x : f32
    }
  }
}
// -----
func.func @recursion(%n: index, %x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %done = arith.cmpi eq, %n, %c0 : index
  cf.cond_br %done, ^exit(%x : tensor<?xf32>), ^again
^again:
  %m = arith.subi %n, %c1 : index
  %y = arith.addf %x, %x : tensor<?xf32>
  %z = call @recursion(%m, %y) : (index, tensor<?xf32>) -> tensor<?xf32>
  cf.br ^exit(%z : tensor<?xf32>)
^exit(%r: tensor<?xf32>):
  return %r : tensor<?xf32>
}
// -----
func.func @switches(%i: index, %k: i32, %x: tensor<2xf32>) -> (tensor<2xf32>, i32) {
  %r = scf.index_switch %i -> tensor<2xf32>
  case 2 {
    %n = arith.negf %x : tensor<2xf32>
    scf.yield %n : tensor<2xf32>
  }
  case -1 {
    scf.yield %x : tensor<2xf32>
  }
  default {
    %e = math.exp %x : tensor<2xf32>
    scf.yield %e : tensor<2xf32>
  }
  %s = scf.execute_region -> i32 {
    cf.switch %k : i32, [default: ^a(%k : i32), 1: ^b, 2: ^b]
  ^a(%v: i32):
    scf.yield %v : i32
  ^b:
    %d = arith.addi %k, %k : i32
    cf.br ^a(%d : i32)
  }
  return %r, %s : tensor<2xf32>, i32
}
// -----
func.func @control_in_a_body(%x: tensor<6xindex>) -> tensor<6xindex> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = linalg.map ins(%x : tensor<6xindex>) outs(%x : tensor<6xindex>) (%v: index, %o: index) {
    %s = scf.index_switch %v -> index
    case 2 {
      scf.yield %c0 : index
    }
    default {
      %t = scf.for %i = %c0 to %v step %c1 iter_args(%a = %c1) -> index {
        %n = arith.addi %a, %i : index
        scf.yield %n : index
      }
      scf.yield %t : index
    }
    %f = func.call @branching(%s) : (index) -> index
    %g = affine.for %i = 0 to 3 iter_args(%a = %f) -> index {
      %n = arith.addi %a, %v : index
      affine.yield %n : index
    }
    linalg.yield %g : index
  }
  return %r : tensor<6xindex>
}
func.func private @branching(%x: index) -> index {
  %c3 = arith.constant 3 : index
  %small = arith.cmpi ult, %x, %c3 : index
  cf.cond_br %small, ^a, ^b
^a:
  return %c3 : index
^b:
  return %x : index
}
// -----
func.func @loops(%n: i32, %x: tensor<4xf32>) -> (i32, f32, tensor<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %one = arith.constant 1 : i32
  %ten = arith.constant 10 : i32
  %zero = arith.constant 0.0 : f32
  %a = scf.for %i = %n to %ten step %one iter_args(%t = %n) -> (i32) : i32 {
    %u = arith.addi %t, %i : i32
    scf.yield %u : i32
  } {note}
  %b = scf.parallel (%i, %j) = (%c0, %c0) to (%c4, %c4) step (%c1, %c1) init (%zero) -> f32 {
    %e = tensor.extract %x[%i] : tensor<4xf32>
    scf.reduce(%e : f32) {
    ^bb0(%l: f32, %r: f32):
      %s = arith.addf %l, %r : f32
      scf.reduce.return %s : f32
    }
  }
  %c:2 = scf.while (%i = %n, %t = %x) : (i32, tensor<4xf32>) -> (tensor<4xf32>, i32) {
    %go = arith.cmpi slt, %i, %ten : i32
    scf.condition(%go) {note} %t, %i : tensor<4xf32>, i32
  } do {
  ^bb0(%t: tensor<4xf32>, %i: i32):
    %j = arith.addi %i, %n : i32
    %u = math.sin %t : tensor<4xf32>
    scf.yield %j, %u : i32, tensor<4xf32>
  } attributes {note}
  return %a, %b, %c#0 : i32, f32, tensor<4xf32>
}
// -----
func.func @forall(%x: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %r = scf.forall (%i) in (4) shared_outs(%o = %x) -> (tensor<4x2xf32>) {
    %j = affine.apply affine_map<(i) -> (3 - i)>(%i)
    %row = tensor.extract_slice %x[%j, 0] [1, 2] [1, 1] : tensor<4x2xf32> to tensor<2xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %row into %o[%i, 0] [1, 2] [1, 1] : tensor<2xf32> into tensor<4x2xf32>
    }
  } {mapping = [#gpu.thread<x>]}
  scf.forall (%i) in (2) {
  }
  return %r : tensor<4x2xf32>
}
// -----
#inside = affine_set<(i)[n] : (i - 1 >= 0, n * 2 - i >= 0, i mod 2 == 0)>
func.func @affine(%m: memref<8xf32>, %n: index) -> (f32, f32, index) {
  %zero = arith.constant 0.0 : f32
  %a = affine.for %i = max affine_map<()[n] -> (0, n - 2)>()[%n] to min affine_map<()[n] -> (7, n * 5)>()[%n] step 2 iter_args(%t = %zero) -> f32 {
    affine.prefetch %m[%i + 1], read, locality<3>, data : memref<8xf32>
    %v = affine.if #inside(%i)[%n] -> f32 {
      %l = affine.load %m[(%i + symbol(%n)) floordiv 2] : memref<8xf32>
      affine.yield %l : f32
    } else {
      affine.yield %zero : f32
    }
    %s = arith.addf %t, %v : f32
    affine.yield %s : f32
  }
  %b = affine.parallel (%i, %j) = (0, max(0, symbol(%n) - 1)) to (2, 4) step (1, 2) reduce ("maximumf") -> f32 {
    %l = affine.load %m[%i * 4 + %j] : memref<8xf32>
    affine.yield %l : f32
  }
  %c = affine.max affine_map<(d)[s] -> (-d ceildiv 2, 17 mod s, (d + 9) floordiv s)>(%n)[%n]
  return %a, %b, %c : f32, f32, index
}
// -----
func.func @old_delinearize(%i: index) -> (index, index) {
  %c2 = arith.constant 2 : index
  %r:2 = affine.delinearize_index %i into (%c2, %c2) : index, index
  return %r#0, %r#1 : index, index
}
// -----
func.func @linearize(%i: index) -> (index, index) {
  %r:3 = affine.delinearize_index %i into (3, %i) : index, index, index
  %l = affine.linearize_index disjoint [%r#0, %r#2, %r#1] by (%i, 5) : index
  return %r#1, %l : index, index
}
// -----
func.func @reductions_of_each_release(%m: memref<4xi32>, %x: f32, %k: i32, %f: memref<4xf32>) -> (i32, i32, f32, f32) {
  %c1 = arith.constant 1 : index
  %a = affine.parallel (%i) = (0) to (4) reduce ("maxs") -> i32 {
    %l = affine.load %m[%i] : memref<4xi32>
    affine.yield %l : i32
  }
  %b = memref.atomic_rmw muli %k, %m[%c1] : (i32, memref<4xi32>) -> i32
  %c = memref.atomic_rmw assign %x, %f[%c1] : (f32, memref<4xf32>) -> f32
  %d = memref.generic_atomic_rmw %f[%c1] : memref<4xf32> {
  ^bb0(%old: f32):
    %new = arith.mulf %old, %old : f32
    memref.atomic_yield %new : f32
  }
  return %a, %b, %c, %d : i32, i32, f32, f32
}
