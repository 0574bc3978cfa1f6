"""Run-time checks: they fire exactly when an op would go wrong, and none is there without need."""

import itertools

import numpy as np
import pytest
from lowering import after, floats, interpreted, lowered, names

import tilewright
from tilewright import Error
from tilewright.frontend.parse import parse
from tilewright.ir.passes import walk

V, M = "tensor<?xf32>", "memref<?xf32>"
LOOSE = "memref<?xf32, strided<[?], offset: ?>>"
HUGE = 2**63 - 1


def program(body: str, name: str = "main") -> str:
    """`body` may use two tensors, a memref and three indices."""
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(4))
    return f"""func.func @{name}(%x: {V}, %y: {V}, %m: {M}, %a: index, %b: index, %c: index) {{
      {constants}%zero = arith.constant 0.0 : f32
      {body}
      return
    }}"""


def indexed(expression: str, formula: str = "") -> str:
    """A generic with loops over %y and %m's sizes, whose %x is indexed by an expression of them."""
    return f"""%t = bufferization.to_tensor %m : {M} to {V}
    %r = linalg.generic {{indexing_maps = [affine_map<(i, j) -> ({expression})>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i)>],
      iterator_types = ["parallel", "reduction"]}} ins(%x, %t : {V}, {V}) outs(%y : {V}) {{
    ^bb0(%p: f32, %q: f32, %o: f32):
      {formula}
      linalg.yield %p : f32
    }} -> {V}"""


def loop(body: str, step: str = "%c1") -> str:
    return f"scf.for %i = %a to %b step {step} {{\n{body}\n}}"


RISKY = {
    "extract": f"%r = tensor.extract %x[%a] : {V}",
    "insert": f"%r = tensor.insert %zero into %x[%a] : {V}",
    "slice": f"%r = tensor.extract_slice %x[%a] [%b] [1] : {V} to {V}",
    "strided slice": f"%r = tensor.extract_slice %x[%a] [%b] [%c] : {V} to {V}",
    "insert slice": f"%r = tensor.insert_slice %y into %x[%a] [%b] [2] : {V} into {V}",
    "subview": f"%r = memref.subview %m[%a] [%b] [%c] : {M} to {LOOSE}\nlinalg.fill ins(%zero : f32) outs(%r : {LOOSE})",
    "reinterpret": f"%r = memref.reinterpret_cast %m to offset: [%a], sizes: [%b], strides: [%c] : {M} to {LOOSE}\nlinalg.fill ins(%zero : f32) outs(%r : {LOOSE})",
    "empty": "%r = tensor.empty(%a, %b) : tensor<?x?xf32>",
    "cast": f"%r = tensor.cast %x : {V} to tensor<2xf32>",
    "expand": f"%r = tensor.expand_shape %x [[0, 1]] output_shape [%a, %b] : {V} into tensor<?x?xf32>",
    "reshape": f"%s = tensor.from_elements %a, %b : tensor<2xindex>\n%r = tensor.reshape %x(%s) : ({V}, tensor<2xindex>) -> tensor<?x?xf32>",
    "elementwise": f"%r = arith.addf %x, %y : {V}",
    "dim": f"%r = tensor.dim %x, %a : {V}",
    "window": indexed("i * 2 + j"),
    "reversed": indexed("2 - i + j"),
    "quotient": indexed("(i + j) floordiv 2"),
    "remainder": indexed("(i * 2 + j) mod 3"),
    "constant": indexed("1"),
    "gather by index": indexed("j", f"%i = linalg.index 0 : index\n%k = arith.addi %i, %a : index\n%e = tensor.extract %x[%k] : {V}"),
    "loop": loop(f"memref.store %zero, %m[%i] : {M}", "%c2"),
    "loop of any step": loop(f"memref.store %zero, %m[%i] : {M}", "%c"),
    "falling loop": loop(f"%k = affine.apply affine_map<(i)[c] -> (c - i * 2)>(%i)[%c]\nmemref.store %zero, %m[%k] : {M}"),
    "triangle": loop(f"scf.for %j = %c to %i step %c1 {{\nmemref.store %zero, %m[%j] : {M}\n}}"),
    "guarded": loop(f"%low = arith.cmpi slt, %i, %c : index\nscf.if %low {{\nmemref.store %zero, %m[%i] : {M}\n}}"),
    "clamped": f"%n = tensor.dim %x, %c0 : {V}\n%last = arith.subi %n, %c1 : index\n%p = arith.maxsi %a, %c0 : index\n%q = arith.minsi %p, %last : index\n%r = tensor.extract %x[%q] : {V}",
}  # fmt: skip


def failure(function, arguments) -> str | None:
    try:
        function(*arguments)
    except Error as error:
        return error.message
    return None


@pytest.mark.parametrize("case", RISKY)
def test_a_check_fires_exactly_when_the_interpreter_objects(case):
    source = program(RISKY[case])
    module, rng = lowered(source), np.random.default_rng(0)
    messages = {op.properties["msg"].data for op in walk(module) if op.name == "cf.assert"}
    original, rewritten, outcomes = interpreted(parse(source)).main, interpreted(module).main, set()
    for _ in range(40):
        arguments = [*(floats(size) for size in rng.integers(0, 5, 3)), *rng.integers(-1, 4, 3).tolist()]
        expected, actual = failure(original, arguments), failure(rewritten, arguments)
        assert actual in messages if expected else actual is None, (arguments, expected, actual)
        outcomes.add(actual is None)
    assert outcomes == {True, False}


def test_native_code_survives_extreme_arguments():
    cases = ["extract", "slice", "strided slice", "subview", "reinterpret", "expand", "falling loop"]
    bodies = [RISKY[case] for case in cases] + [
        "%r = memref.alloc(%a, %b) : memref<?x?xf32>\nlinalg.fill ins(%zero : f32) outs(%r : memref<?x?xf32>)"
    ]
    module = tilewright.compile(
        "\n".join(program(body, f"f{n}") for n, body in enumerate(bodies)), cache=False
    )
    extremes = [-HUGE - 1, -1, 1, 5, 2**62, 2**62 + 1, HUGE]
    for number, indices in itertools.product(range(len(bodies)), itertools.product(extremes, repeat=3)):
        guarded = np.ones(12, np.float32)
        failure(module[f"f{number}"], [floats(4), floats(4), guarded[4:8], *indices])
        assert guarded[:4].all() and guarded[8:].all()
    assert failure(module.f0, [floats(4), floats(4), floats(4), 3, 0, 0]) is None


def test_a_message_names_the_arguments():
    main = after(program(f"%e = math.exp %y : {V}\n%r = arith.addf %x, %e : {V}"))
    with pytest.raises(Error, match="dimension 0 of argument 'y' must equal dimension 0 of argument 'x'"):
        main(floats(2), floats(3), floats(1), 0, 0, 0)


SIZE = f"%n = memref.dim %m, %c0 : {M}\n"
NEEDED = {
    "the same check twice": (f"%r = arith.addf %x, %y : {V}\n%s = arith.mulf %y, %r : {V}\n%t = arith.subf %s, %x : {V}", 1),
    "the same index twice": (f"%r = memref.load %m[%a] : {M}\nmemref.store %r, %m[%a] : {M}", 1),
    "the same size twice": (f"%r = tensor.empty(%a) : {V}\n%s = tensor.empty(%a) : {V}", 2),
    "a loop over the size": (SIZE + f"scf.for %i = %c0 to %n step %c2 {{\nmemref.store %zero, %m[%i] : {M}\n}}", 0),
    "a guard": (SIZE + f"%in = arith.cmpi ult, %a, %n : index\nscf.if %in {{\nmemref.store %zero, %m[%a] : {M}\n}}", 0),
    "the user's own check": (SIZE + f'%in = arith.cmpi ult, %a, %n : index\ncf.assert %in, "mine"\nmemref.store %zero, %m[%a] : {M}', 1),
    "a clamp": ("%t = tensor.empty() : tensor<4xf32>\n%p = arith.maxsi %a, %c0 : index\n%q = arith.minsi %p, %c3 : index\n%r = tensor.extract %t[%q] : tensor<4xf32>", 0),
    "a byte into a table": ("%t = tensor.empty() : tensor<256xf32>\n%p = arith.index_cast %a : index to i8\n%q = arith.index_castui %p : i8 to index\n%r = tensor.extract %t[%q] : tensor<256xf32>", 0),
    "a whole slice": (f"%n = tensor.dim %x, %c0 : {V}\n%r = tensor.extract_slice %x[0] [%n] [1] : {V} to {V}", 0),
}  # fmt: skip


@pytest.mark.parametrize("case", NEEDED)
def test_no_check_is_there_without_need(case):
    body, count = NEEDED[case]
    assert names(lowered(program(body))).count("cf.assert") == count


@pytest.mark.parametrize("case", ["loop", "falling loop", "gather by index"])
def test_an_index_that_follows_from_loops_is_checked_before_them(case):
    checks = [op for op in walk(lowered(program(RISKY[case]))) if op.name == "cf.assert"]
    assert {op.parent_op().name for op in checks} == {"func.func"}
