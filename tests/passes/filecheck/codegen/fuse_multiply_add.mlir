// RUN: tilewright opt %s --verify-diagnostics --fuse-multiply-add | filecheck %s

// CHECK-LABEL: func @only_user
// CHECK-NEXT: math.fma %a, %b, %c
func.func @only_user(%a: f32, %b: f32, %c: f32) -> f32 {
  %p = arith.mulf %a, %b : f32
  %r = arith.addf %c, %p : f32
  return %r : f32
}

// CHECK-LABEL: func @feeds_an_exponential
// CHECK-NOT: math.fma
func.func @feeds_an_exponential(%a: f32, %b: f32, %c: f32) -> f32 {
  %p = arith.mulf %a, %b : f32
  // expected-remark @below {{the exponential would magnify}}
  %d = arith.subf %p, %c : f32
  %r = math.exp %d : f32
  return %r : f32
}
