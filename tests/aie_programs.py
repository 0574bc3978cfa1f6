"""Programs for the NPU's tests, as MLIR text, and what the tests do with them."""

import numpy as np

import tilewright
from tilewright import pipeline
from tilewright.elements import DTYPES
from tilewright.frontend.parse import parse
from tilewright.options import Options

SUMS = {"bf16": "f32", "f16": "f32", "f32": "f32", "i8": "i32", "i16": "i32", "i32": "i32"}


def tensor(shape, element):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def _map(loops, indices):
    return f"affine_map<({', '.join(loops)}) -> ({', '.join(indices)})>"


def einsum(spec, sizes, element, extras=(), body="", result=None, extend=("extsi", "extsi")):
    """`spec` is as NumPy's. `body` makes %r of type `result` from the sum %x and the extras %e0, %e1, ...

    Each extra is its subscripts and its element type.
    """
    inputs, out = spec.split("->")
    lhs, rhs = inputs.split(",")
    total, loops = SUMS[element], [*out, *dict.fromkeys(c for c in lhs + rhs if c not in out)]
    a, b, sums = (tensor([sizes[c] for c in s], e) for s, e in ((lhs, element), (rhs, element), (out, total)))
    kind = "f" if total == "f32" else "i"
    widen = [
        f"%{name}w = arith.{'extf' if kind == 'f' else how} %{name} : {element} to {total}"
        for name, how in zip("pq", extend)
        if element != total
    ]
    p, q = ("%pw", "%qw") if widen else ("%p", "%q")
    iterators = ", ".join('"parallel"' if c in out else '"reduction"' for c in loops)
    types = [tensor([sizes[c] for c in subscripts], e) for subscripts, e in extras]
    final = tensor([sizes[c] for c in out], result or total)
    finish = f"""
      %empty = tensor.empty() : {final}
      %finished = linalg.generic {{indexing_maps = [{", ".join(_map(out, s) for s in (out, *(s for s, _ in extras), out))}], iterator_types = [{", ".join(['"parallel"'] * len(out))}]}}
          ins({", ".join(["%sums", *(f"%extra{n}" for n in range(len(extras)))])} : {", ".join([sums, *types])}) outs(%empty : {final}) {{
      ^bb0(%x: {total}, {"".join(f"%e{n}: {e}, " for n, (_, e) in enumerate(extras))}%unused: {result or total}):
        {body}
        linalg.yield %r : {result or total}
      }} -> {final}"""
    return f"""
    func.func @main(%a: {a}, %b: {b}{"".join(f", %extra{n}: {t}" for n, t in enumerate(types))}) -> {final} {{
      %zeros = arith.constant dense<{"0.0" if kind == "f" else "0"}> : {sums}
      %sums = linalg.generic {{indexing_maps = [{", ".join(_map(loops, s) for s in (lhs, rhs, out))}], iterator_types = [{iterators}]}}
          ins(%a, %b : {a}, {b}) outs(%zeros : {sums}) {{
      ^bb0(%p: {element}, %q: {element}, %s: {total}):
        {" ".join(widen)}
        %m = arith.mul{kind} {p}, {q} : {total}
        %t = arith.add{kind} %s, %m : {total}
        linalg.yield %t : {total}
      }} -> {sums}
      {finish if body else ""}
      return {"%finished" if body else "%sums"} : {final}
    }}"""


def matmul(m, k, n, element, **options):
    return einsum("mk,kn->mn", {"m": m, "k": k, "n": n}, element, **options)


def whole_numbers(signature, seed=0):
    """Arguments whose products and sums are exact in any order, so that results can be compared exactly."""
    rng = np.random.default_rng(seed)
    return [
        rng.integers(*(-128, 128) if type.element[0] == "i" else (-8, 9), type.shape).astype(
            DTYPES[type.element]
        )
        for type in signature.arguments
    ]


def run(source, **options):
    """The arguments, the result and the notes."""
    module = tilewright.compile(source, target="aie", cache=False, **options)
    arguments = whole_numbers(module.signatures["main"])
    return arguments, module.main(*arguments), "\n".join(module._executable.notes)


def lowered(source, **options):
    module = parse(source)
    pipeline.lower(module, Options(target="aie", **options))
    return module


def emit(source, kind, **options):
    return pipeline.emit(parse(source), Options(target="aie", **options), kind)
