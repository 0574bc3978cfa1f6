"""State is read and written where it lies: no copy of it in the host program, and the right values."""

import numpy as np
import pytest
from programs import lowered, named, whole_numbers

import tilewright

T, ROW = "tensor<64x24xf32>", "tensor<24xf32>"


def program(body, results=""):
    """@step gets a row and its position, and makes %new of %old. @read gives the state."""
    types = results.partition(":")[2]
    return f"""
    util.global private mutable @state = dense<1.0> : {T}
    func.func @step(%x: {ROW}, %at: index) -> ({types}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %old = util.global.load @state : {T}
      {body}
      util.global.store %new, @state : {T}
      return {results}
    }}
    func.func @read() -> {T} {{
      %all = util.global.load @state : {T}
      return %all : {T}
    }}"""


def insert(into="%old", row="%x", at="%at"):
    return f"tensor.insert_slice {row} into {into}[{at}, 0] [1, 24] [1, 1] : {ROW} into {T}"


def extract(source):
    return f"tensor.extract_slice {source}[%at, 0] [1, 24] [1, 1] : {T} to {ROW}"


def total(name, source):
    return f"""{name}_start = arith.constant dense<0.0> : {ROW}
      {name} = linalg.reduce {{ arith.addf }} ins({source} : {T}) outs({name}_start : {ROW}) dimensions = [0]"""


def with_row(state, x, at):
    state[at] = x


def with_rows(state, x, at):
    state[at : at + 3] = x


def added_to_row(state, x, at):
    state[at] += x


def added(state, x, at):
    state += x


def replaced(state, x, at):
    state[...] = x


def with_element(state, x, at):
    state[at, 3] = x[1]


def with_row_unless_first(state, x, at):
    state[at] = x if at else state[at]


WRITES = {
    "insert_slice": (f"%new = {insert()}", with_row),
    "insert": (
        f"%e = tensor.extract %x[%c1] : {ROW}\n %new = tensor.insert %e into %old[%at, %c3] : {T}",
        with_element,
    ),
    "changed slice": (
        f"%r = {extract('%old')}\n %s = arith.addf %r, %x : {ROW}\n %new = {insert(row='%s')}",
        added_to_row,
    ),
    "scatter": (
        f"""%i = tensor.from_elements %at : tensor<1xindex>
        %rows = tensor.expand_shape %x [[0, 1]] output_shape [1, 24] : {ROW} into tensor<1x24xf32>
        %new = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
          ins(%rows, %i : tensor<1x24xf32>, tensor<1xindex>) outs(%old : {T}) {{
          ^bb0(%a: f32, %b: f32):
            %sum = arith.addf %a, %b : f32
            iree_linalg_ext.yield %sum : f32
        }} -> {T}""",
        added_to_row,
    ),
    "elementwise": (
        f"""%wide = linalg.broadcast ins(%x : {ROW}) outs(%old : {T}) dimensions = [0]
        %new = arith.addf %wide, %old : {T}""",
        added,
    ),
    "overwritten": (f"%new = linalg.broadcast ins(%x : {ROW}) outs(%old : {T}) dimensions = [0]", replaced),
    "product": (
        f"""%ones = arith.constant dense<0.5> : tensor<64x2xf32>
        %e = tensor.empty() : tensor<2x24xf32>
        %twice = linalg.broadcast ins(%x : {ROW}) outs(%e : tensor<2x24xf32>) dimensions = [0]
        %new = linalg.matmul ins(%ones, %twice : tensor<64x2xf32>, tensor<2x24xf32>) outs(%old : {T}) -> {T}""",
        added,
    ),
    "loop": (
        f"""%new = scf.for %n = %c0 to %c3 step %c1 iter_args(%now = %old) -> {T} {{
          %p = arith.addi %at, %n : index
          %next = {insert("%now", at="%p")}
          scf.yield %next : {T}
        }}""",
        with_rows,
    ),
    "while": (
        f"""%end = arith.addi %at, %c3 : index
        %new, %last = scf.while (%p = %at, %now = %old) : (index, {T}) -> ({T}, index) {{
          %more = arith.cmpi slt, %p, %end : index
          scf.condition(%more) %now, %p : {T}, index
        }} do {{
        ^bb0(%held: {T}, %q: index):
          %next = {insert("%held", at="%q")}
          %following = arith.addi %q, %c1 : index
          scf.yield %following, %next : index, {T}
        }}""",
        with_rows,
    ),
    "branch": (
        f"""%first = arith.cmpi eq, %at, %c0 : index
        %new = scf.if %first -> {T} {{
          scf.yield %old : {T}
        }} else {{
          %next = {insert()}
          scf.yield %next : {T}
        }}""",
        with_row_unless_first,
    ),
}


def large_buffers(source):
    """The ops of @step that copy, allocate or reserve as much memory as the state has."""
    [step] = [op for op in named(lowered(source, "dispatch"), "func.func") if op.sym_name.data == "step"]
    return [
        op.name
        for op in step.walk()
        if op.name in ("memref.copy", "memref.alloc", "tw.workspace")
        if np.prod((*op.results, *op.operands)[0].type.get_shape()) >= 64 * 24
    ]


@pytest.mark.parametrize(("kind", "target"), [*((kind, "cpu") for kind in WRITES), ("product", "aie")])
def test_an_update_takes_no_copy(kind, target):
    body, change = WRITES[kind]
    source = program(
        f"{body}\n{total('%after', '%new')}\n{total('%before', '%old')}", f"%before, %after : {ROW}, {ROW}"
    )
    assert large_buffers(source) == []
    module, state, x = (
        tilewright.compile(source, target=target, cache=False),
        np.ones((64, 24), np.float32),
        whole_numbers(24),
    )
    for at in (5, 0, 5, 61):
        before = state.sum(0)
        change(state, x * at, at)
        np.testing.assert_array_equal(module.step(x * at, at), (before, state.sum(0)))
        np.testing.assert_array_equal(module.read(), state)


def test_a_row_of_the_old_value_is_kept_without_the_rest():
    body = f"%new = {insert()}\n %a = {extract('%old')}\n %b = {extract('%new')}\n %d = arith.subf %b, %a : {ROW}"
    source, x = program(body, f"%d : {ROW}"), whole_numbers(24)
    assert large_buffers(source) == []
    module = tilewright.compile(source, cache=False)
    np.testing.assert_array_equal([module.step(x, 2), module.step(3 * x, 2)], [x - 1, 2 * x])


def test_a_result_is_no_view_of_the_state():
    module = tilewright.compile(program(f"%new = {insert()}", f"%old, %new : {T}, {T}"), cache=False)
    old, new = module.step(np.full(24, 2, np.float32), 0)
    module.step(np.full(24, 3, np.float32), 0)
    assert (old[0, 0], new[0, 0], module.read()[0, 0]) == (1, 2, 3)


@pytest.mark.parametrize("target", ["cpu", "vmvx"])
def test_a_call_that_fails_a_check_of_its_arguments_changes_nothing(target):
    body = f"""%some = {insert()}
      %i = arith.addi %at, %c1 : index
      %indices = tensor.from_elements %c0, %i : tensor<2xindex>
      %e = tensor.empty() : tensor<2x24xf32>
      %rows = linalg.broadcast ins(%x : {ROW}) outs(%e : tensor<2x24xf32>) dimensions = [0]
      %new = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
        ins(%rows, %indices : tensor<2x24xf32>, tensor<2xindex>) outs(%some : {T}) {{
        ^bb0(%a: f32, %b: f32):
          iree_linalg_ext.yield %a : f32
      }} -> {T}"""
    assert large_buffers(program(body)) == []
    module, x = tilewright.compile(program(body), target=target, cache=False), whole_numbers(24)
    for wrong in (63, 64):
        with pytest.raises(tilewright.Error, match="out of bounds"):
            module.step(x, wrong)
        assert (module.read() == 1).all()
    module.step(x, 62)
    np.testing.assert_array_equal(module.read()[[0, 1, 62, 63]], [x, np.ones(24), x, x])


@pytest.mark.parametrize("attributes", ["{llvm.noalias}", ""])
def test_an_argument_is_updated_in_place_only_if_nothing_may_alias_it(attributes):
    memref = T.replace("tensor", "memref")
    source = f"""func.func @step(%m: {memref} {attributes}, %x: {ROW}, %at: index) {{
      %old = bufferization.to_tensor %m : {memref} to {T}
      %new = {insert()}
      bufferization.materialize_in_destination %new in writable %m : ({T}, {memref}) -> ()
      return
    }}"""
    assert (large_buffers(source) == []) == bool(attributes)
    array, expected, x = whole_numbers(64, 24), whole_numbers(64, 24), whole_numbers(24)
    tilewright.compile(source, cache=False).step(array, x, 7)
    expected[7] = x
    np.testing.assert_array_equal(array, expected)


def test_a_lookup_is_checked_before_an_update_that_its_user_needs():
    body = f"""%new = {insert(at="%c0")}
      %table = arith.constant dense<[[1.0], [2.0]]> : tensor<2x1xf32>
      %found = tensor.generate {{
        ^bb0(%j: index):
          %e = tensor.extract %table[%at, %c0] : tensor<2x1xf32>
          tensor.yield %e : f32
      }} : {ROW}
      {total("%sums", "%new")}
      %r = arith.addf %sums, %found : {ROW}"""
    module, x = tilewright.compile(program(body, f"%r : {ROW}"), cache=False), whole_numbers(24)
    with pytest.raises(tilewright.Error, match="out of bounds"):
        module.step(x, 2)
    assert (module.read() == 1).all()
    np.testing.assert_array_equal(module.step(x, 1), 63 + x + 2)


@pytest.mark.parametrize("reads_state", [False, True])
def test_a_function_that_is_not_inlined_sees_the_state_as_it_was_stored(reads_state):
    source = program(f"%new = {insert()}\n %r = call @other(%x) : ({ROW}) -> {ROW}", f"%r : {ROW}")
    body = f"%all = util.global.load @state : {T}\n {total('%r', '%all')}"
    source += f"""func.func private @other(%x: {ROW}) -> {ROW} attributes {{no_inline}} {{
      {body if reads_state else f"%r = arith.negf %x : {ROW}"}
      return %r : {ROW}
    }}"""
    assert bool(large_buffers(source)) == reads_state
    x = whole_numbers(24)
    np.testing.assert_array_equal(
        tilewright.compile(source, cache=False).step(x, 3), 64 if reads_state else -x
    )
