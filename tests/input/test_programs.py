"""Functions, globals, loops, memrefs and dispatch functions written by hand."""

import numpy as np
import pytest
from lowering import after, assert_close, both, floats, interpreted, lowered, names

from tilewright import Error
from tilewright.frontend.inline import Inline
from tilewright.frontend.parse import parse
from tilewright.frontend.signatures import signatures_of
from tilewright.ir.forms.printer import to_text
from tilewright.ir.passes import location_of, walk

CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(5))


def test_calls_are_inlined_unless_they_recurse():
    source = """
    func.func private @unused() { return }
    util.func private @apply(%f: (i32) -> i32, %x: i32) -> i32 {
      %r = func.call_indirect %f(%x) : (i32) -> i32
      util.return %r : i32
    }
    func.func private @factorial(%n: i32) -> i32 {
      %one = arith.constant 1 : i32
      %small = arith.cmpi sle, %n, %one : i32
      cf.cond_br %small, ^done(%one : i32), ^more
    ^more:
      %less = arith.subi %n, %one : i32
      %rest = call @factorial(%less) : (i32) -> i32
      %product = arith.muli %n, %rest : i32
      cf.br ^done(%product : i32)
    ^done(%r: i32):
      return %r : i32
    }
    func.func @main(%n: i32) -> i32 {
      %f = func.constant @factorial : (i32) -> i32
      %r = util.call @apply(%f, %n) : ((i32) -> i32, i32) -> i32
      return %r : i32
    }"""
    assert both(source)(5) == 120
    assert [op.sym_name.data for op in lowered(source).ops] == ["factorial", "main"]


def test_inlining_does_not_multiply_a_program_without_bound():
    levels = "".join(
        f"func.func private @f{n + 1}(%x: i32) -> i32 {{\n%y = call @f{n}(%x) : (i32) -> i32\n"
        f"%z = call @f{n}(%y) : (i32) -> i32\nreturn %z : i32 }}\n"
        for n in range(30)
    )
    first = "func.func private @f0(%x: i32) -> i32 { %y = arith.addi %x, %x : i32\n return %y : i32 }\n"
    module = parse(first + levels.replace("private @f30", "@main"))
    Inline(budget=100).run(module)
    assert len(walk(module)) < 2000


def test_globals_keep_their_state_between_calls():
    source = """
    util.global private @step = dense<[1.0, 2.0]> : tensor<2xf32>
    util.global private @double : tensor<?xf32>
    util.global private mutable @total : tensor<2xf32>
    ml_program.global private mutable @calls(dense<10> : tensor<i64>) : tensor<i64>
    util.global private mutable @last = 7 : i32
    util.initializer {
      %s = util.global.load @step : tensor<2xf32>
      %d = arith.addf %s, %s : tensor<2xf32>
      %c = tensor.cast %d : tensor<2xf32> to tensor<?xf32>
      util.global.store %c, @double : tensor<?xf32>
      util.return
    }
    util.initializer {
      %s = util.global.load @step : tensor<2xf32>
      util.global.store %s, @total : tensor<2xf32>
      util.return
    }
    func.func @main(%x: i32) -> (tensor<2xf32>, tensor<i64>, i32) {
      %old = util.global.load @total : tensor<2xf32>
      %d = util.global.load immutable @double : tensor<?xf32>
      %c = tensor.cast %d : tensor<?xf32> to tensor<2xf32>
      %new = arith.addf %old, %c : tensor<2xf32>
      util.global.store %new, @total : tensor<2xf32>
      %calls = ml_program.global_load @calls : tensor<i64>
      %more = arith.addi %calls, %calls : tensor<i64>
      ml_program.global_store @calls = %more : tensor<i64>
      %last = util.global.load @last : i32
      util.global.store %x, @last : i32
      return %old, %calls, %last : tensor<2xf32>, tensor<i64>, i32
    }"""
    main = both(source)
    assert_close((main(1), main(2), main(3)), (([1, 2], 10, 7), ([3, 6], 20, 1), ([5, 10], 40, 2)))
    assert "@double" not in to_text(lowered(source)) and "@step" not in to_text(lowered(source))


def test_a_forall_over_tiles_needs_no_checks():
    source = f"""
    func.func @main(%x: tensor<?x6xf32>) -> tensor<?x6xf32> {{
      {CONSTANTS}
      %n = tensor.dim %x, %c0 : tensor<?x6xf32>
      %r = scf.forall (%i, %j) = (0, 0) to (%n, 6) step (4, 3) shared_outs(%o = %x) -> tensor<?x6xf32> {{
        %rows = affine.min affine_map<(i)[n] -> (4, n - i)>(%i)[%n]
        %tile = tensor.extract_slice %o[%i, %j] [%rows, 3] [1, 1] : tensor<?x6xf32> to tensor<?x3xf32>
        %e = math.exp %tile : tensor<?x3xf32>
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %e into %o[%i, %j] [%rows, 3] [1, 1] : tensor<?x3xf32> into tensor<?x6xf32>
        }}
      }}
      return %r : tensor<?x6xf32>
    }}"""
    assert_close(both(source)(floats(7, 6)), np.exp(floats(7, 6)))
    assert "cf.assert" not in names(lowered(source))


def test_scf_ops():
    main = both(f"""
    func.func @main(%k: index, %end: i8) -> (index, index, i8) {{
      {CONSTANTS}
      %sum = scf.parallel (%i, %j) = (%c1, %c0) to (%k, %c4) step (%c1, %c2) init (%c3) -> index {{
        %term = arith.muli %i, %j : index
        scf.reduce(%term : index) {{
        ^bb0(%a: index, %b: index):
          %s = arith.addi %a, %b : index
          scf.reduce.return %s : index
        }}
      }}
      %case = scf.index_switch %k -> index
      case 5 {{ scf.yield %c1 : index }}
      case 2 {{ scf.yield %c2 : index }}
      case 3 {{
        %inner = scf.execute_region -> index {{
          cf.br ^next(%c3 : index)
        ^next(%v: index):
          scf.yield %v : index
        }}
        scf.yield %inner : index
      }}
      default {{ scf.yield %c0 : index }}
      %step = arith.constant 50 : i8
      %last = scf.for unsigned %u = %step to %end step %step iter_args(%seen = %end) -> i8 : i8 {{
        scf.yield %u : i8
      }}
      return %sum, %case, %last : index, index, i8
    }}""")
    assert [tuple(main(k, -1)) for k in (2, 3, 4, 5)] == [(5, 2, -6), (9, 3, -6), (15, 0, -6), (23, 1, -6)]


def test_affine_ops():
    main = both("""
    func.func @main(%m: memref<?x4xf32>, %n: index) -> (f32, index, index, index) {
      affine.for %i = max affine_map<()[n] -> (0, n - 4)>()[%n] to min affine_map<()[n] -> (n, 5)>()[%n] step 2 {
        affine.for %j = 0 to 4 {
          affine.if affine_set<(i, j) : (j - i >= 0)>(%i, %j) {
            %x = affine.load %m[%i, 3 - %j] : memref<?x4xf32>
            affine.store %x, %m[%i + 1, %j] : memref<?x4xf32>
          }
        }
      }
      %top = affine.parallel (%i, %j) = (0, 1) to (symbol(%n), 4) reduce ("maximumf") -> f32 {
        %x = affine.load %m[%i, %j] : memref<?x4xf32>
        affine.yield %x : f32
      }
      %c23 = arith.constant 23 : index
      %a, %b, %c = affine.delinearize_index %c23 into (%n, 2) : index, index, index
      %back = affine.linearize_index [%a, %b, %c] by (%n, 2) : index
      %rest = affine.apply affine_map<(x)[n] -> (x mod n + x ceildiv n)>(%c23)[%n]
      return %top, %b, %back, %rest : f32, index, index, index
    }""")
    memory, expected = floats(4, 4), floats(4, 4)
    expected[1], expected[3, 2:] = expected[0, ::-1], expected[2, 1::-1]
    assert_close(main(memory, 3), (expected[:3, 1:].max(), 2, 23, 10))
    assert_close(memory, expected)


def test_memref_and_bufferization_ops():
    main = both(f"""
    func.func @main(%t: tensor<4xi32>, %shape: memref<2xindex>) -> (tensor<?x?xi32>, i32) {{
      {CONSTANTS}
      %five = arith.constant 5 : i32
      %m = bufferization.to_buffer %t : tensor<4xi32> to memref<4xi32>
      %copy = bufferization.clone %m : memref<4xi32> to memref<4xi32>
      %old = memref.atomic_rmw maxs %five, %copy[%c1] : (i32, memref<4xi32>) -> i32
      %less = memref.realloc %copy(%c2) : memref<4xi32> to memref<?xi32>
      %view = memref.reshape %less(%shape) : (memref<?xi32>, memref<2xindex>) -> memref<?x?xi32>
      %r = bufferization.to_tensor %view : memref<?x?xi32> to tensor<?x?xi32>
      return %r, %old : tensor<?x?xi32>, i32
    }}""")
    assert_close(main(np.int32([1, 2, 3, 4]), np.int64([2, 1])), ([[1], [5]], 2))


def test_signatures_outlive_the_signs_of_integers():
    module = lowered("""
    func.func @main(%image: tensor<?xui8>, %0: si32) -> tensor<?xui8> {
      %bits = builtin.unrealized_conversion_cast %image : tensor<?xui8> to tensor<?xi8>
      %sum = arith.addi %bits, %bits : tensor<?xi8>
      %r = tensor.bitcast %sum : tensor<?xi8> to tensor<?xui8>
      return %r : tensor<?xui8>
    }""")
    signature = signatures_of(parse(to_text(module)))["main"]
    assert signature.argument_names == ("image", "arg1")
    assert [str(type) for type in (*signature.arguments, *signature.results)] == [
        "tensor<?xui8>",
        "si32",
        "tensor<?xui8>",
    ]
    assert "ui8" not in str(module.body.block.first_op.function_type)
    assert interpreted(module).main(np.uint8([100]), 0).tolist() == [200]


def test_every_op_keeps_a_location():
    module = lowered("""func.func @main(%x: tensor<?x4xf32>, %y: tensor<?x4xf32>) -> tensor<?x4xf32> {
      %s = linalg.softmax dimension(1) ins(%x : tensor<?x4xf32>) outs(%y : tensor<?x4xf32>) -> tensor<?x4xf32>
      %r = arith.mulf %s, %y : tensor<?x4xf32>
      return %r : tensor<?x4xf32>
    }""")
    lines = {op.name: location_of(op).line for op in walk(module)[2:]}
    assert (lines["math.exp"], lines["arith.mulf"], min(lines.values())) == (2, 3, 2)


def test_an_op_outside_the_core_form_is_named():
    with pytest.raises(Error, match=r"cannot compile 'memref\.extract_aligned_pointer_as_index'") as caught:
        lowered("""func.func @main(%m: memref<4xf32>) -> index {
          %p = memref.extract_aligned_pointer_as_index %m : memref<4xf32> -> index
          return %p : index
        }""")
    assert caught.value.location.line == 2


def test_a_dispatch_function_on_tensors_honours_byte_offsets():
    read, write = (f"!flow.dispatch.tensor<{access}:tensor<2x2xf32>>" for access in ("readonly", "writeonly"))
    whole = "offsets = [0, 0], sizes = [2, 2], strides = [1, 1]"
    main = after(f"""
    func.func @main() {{
      %c0 = arith.constant 0 : index
      %second = hal.interface.constant.load[1] : i32
      %first = hal.interface.constant.load[0] : i32
      %from = arith.index_castui %first : i32 to index
      %to = arith.index_castui %second : i32 to index
      %1 = hal.interface.binding.subspan set(0) binding(1) type(storage_buffer) offset(%from) flags(ReadOnly) : {read}
      %0 = hal.interface.binding.subspan set(0) binding(0) type(storage_buffer) offset(%c0) flags(ReadOnly) : {read}
      %2 = hal.interface.binding.subspan set(0) binding(2) type(storage_buffer) offset(%to) : {write}
      %a = flow.dispatch.tensor.load %0, {whole} : {read} -> tensor<2x2xf32>
      %b = flow.dispatch.tensor.load %1, {whole} : {read} -> tensor<2x2xf32>
      %d = arith.subf %a, %b : tensor<2x2xf32>
      flow.dispatch.tensor.store %d, %2, {whole} : tensor<2x2xf32> -> {write}
      return
    }}""")
    a, b = floats(2, 2), floats(7)
    assert_close(main(a, b, 12, 4), [0, *(a.ravel() - b[3:])])
    with pytest.raises(Error, match="out of bounds for dimension 0 of argument 'binding1'"):
        main(a, b, 16, 0)
    with pytest.raises(Error, match="no multiple of the element size"):
        main(a, b, 2, 0)


def test_a_dispatch_function_on_memrefs_takes_only_the_bindings_it_reads():
    shifted = "memref<?xf32, strided<[1], offset: ?>>"
    main = after(f"""
    func.func @main() {{
      %c8 = arith.constant 8 : index
      %n = hal.interface.constant.load[0] : index
      %x = hal.interface.binding.subspan set(0) binding(0) type(storage_buffer) offset(%c8) : {shifted}{{%n}}
      %sum = hal.interface.binding.subspan set(0) binding(1) type(storage_buffer) : memref<f32>
      %y = hal.interface.binding.subspan set(0) binding(2) type(storage_buffer) : memref<?xf32>{{%n}}
      linalg.copy ins(%x : {shifted}) outs(%y : memref<?xf32>)
      linalg.dot ins(%y, %y : memref<?xf32>, memref<?xf32>) outs(%sum : memref<f32>)
      return
    }}""")
    assert_close(main(np.float32([9, 9, 1, 2, 9]), np.array(10, np.float32), 2), (15, [1, 2]))
