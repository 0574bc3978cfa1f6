"""A random layer of a model: a product or a convolution with weights, which may be quantized.

Its sizes are those at which a dispatch gets variants, or a weight is packed in panels. Numbers are
whole and scales are powers of two, so most results are exact.
"""

from math import prod

from differential.facts import Facts, summed, whole
from differential.lettered import Lettered, Operand
from differential.program import Function, Value

# Batch, rows m, columns n, blocks g of k terms; and an image's height, width, channels and filters.
_SIZES = {
    "b": (1, 2, 3),
    "m": (1, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 20, 33, 48, 49, 70),
    "n": (1, 3, 8, 16, 17, 24, 40, 64, 100, 129),
    "g": (1, 2, 3, 5),
    "k": (1, 3, 4, 8, 16, 18, 24, 32, 32, 64, 101),
    "h": (2, 6, 7, 8, 13, 14, 20),
    "w": (3, 7, 8, 12, 14, 17, 28),
    "c": (24, 48, 64, 67, 96),
    "f": (32, 50, 64, 96),
}
_CODES = ((-128, 127), (-127, 127), (-64, 64), (-8, 7), (0, 255), (0, 15), (0, 3))


def layers(seed: int) -> Function:
    w = Lettered(seed, _SIZES)
    w.element = w.one_of(*["f32"] * 15, "f64")
    w.hidden |= {axis: w.chance(0.03) for axis in "ngkhwcf"} | {axis: w.chance(0.5) for axis in "bm"}
    results = (_convolution if w.chance(0.1) else _large if w.chance(0.03) else _products)(w)
    return Function(f"f{seed}", tuple(w.arguments), tuple(w.statements), tuple(results))


def _products(w: Lettered) -> list[Value]:
    rows, depth = w.some("b", 0.3) + w.some("m", 0.95), w.some("g") + "k"
    if w.chance(0.05):  # Weights that do not fit L2.
        w.sizes |= {"n": w.one_of(700, 1031), "k": 64, "g": 4}
    left, most = (
        _decoded(w, rows, depth, False) if w.chance(0.3) else (w.whole(rows + depth, -3, 3, w.element), 3)
    )
    results = []
    for _ in range(w.one_of(1, 1, 1, 2)):
        is_constant = w.chance(0.8)
        right, bound = (
            _decoded(w, "n", depth, is_constant)
            if w.chance(0.65)
            else (w.whole(depth + "n", -7, 7, w.one_of(w.element, w.element, "bf16"), is_constant), 7)
        )
        facts = summed(whole(0), whole(most * bound), prod(w.sizes[axis] for axis in depth), w.element)
        results.append(_finished(w, w.product(w.layout(rows + "n"), left, right), "n", facts))
    return results


def _large(w: Lettered) -> list[Value]:
    w.hidden |= dict.fromkeys("bmnk", False)
    w.sizes |= {"m": w.one_of(64, 66, 97), "n": w.one_of(1536, 1602, 2049), "k": w.one_of(1024, 1030, 1281)}
    rows = w.some("b", 0.3) + "m"
    right = w.given("kn", w.element, lambda shape: w.numbers.choice([-3, -2, -1, 1, 2, 3], shape), True)
    result = w.product(rows + "n", w.whole(rows + "k", -3, 3, w.element), right)
    return [_finished(w, result, "n", summed(whole(0), whole(9), w.sizes["k"], w.element))]


def _decoded(w: Lettered, kept: str, depth: str, is_constant: bool) -> tuple[Operand, int]:
    """`(codes - zero) * scale`, and a bound on it."""
    low, high = w.one_of(*_CODES)
    extend = "arith.extsi" if low < 0 else "arith.extui"
    groups = w.one_of("", kept, kept, kept + depth[:-1], depth[-1])
    codes = w.whole(kept + depth, low, high, "i8", is_constant)
    scales = w.given(groups, w.element, lambda shape: w.numbers.choice([1, 2, -1], shape), is_constant)
    zeros = [w.whole(w.one_of("", groups), low, high, "i8", is_constant)] if w.chance(0.6) else []
    subtracts_floats = w.chance(0.4)

    def body(scale: Value, *narrow: Value) -> Value:
        wide = [w.op(extend, each, element="i32") for each in narrow]
        if wide[1:] and not subtracts_floats:
            wide = [w.op("arith.subi", *wide)]
        real = [w.op("arith.sitofp", each, element=w.element) for each in wide]
        return w.op("arith.mulf", w.op("arith.subf", *real) if real[1:] else real[0], scale)

    return w.over(codes[1], [scales, codes, *zeros], body), 2 * (high - low)


def _convolution(w: Lettered) -> list[Value]:
    w.sizes |= {"y": w.sizes["h"] + 2, "x": w.sizes["w"] + 2, "i": 3, "j": 3}
    w.hidden |= {"y": w.hidden["h"], "x": w.hidden["w"], "i": False, "j": False}
    batch = w.some("b")
    image = w.whole(batch + w.one_of("cyx", "yxc"), -3, 3, w.element)
    filters = w.whole(w.one_of("fcij", "ijcf"), -3, 3, w.element, w.chance(0.7))
    axes = w.layout(batch + w.one_of("fhw", "hwf"))
    loops = axes + "cij"
    at = {axis: f"d{place}" for place, axis in enumerate(loops)}
    at |= {"y": f"{at['h']} + {at['i']}", "x": f"{at['w']} + {at['j']}"}
    shape, dynamic = ([known[axis] for axis in axes] for known in (w.sizes, w.hidden))
    [result] = w.generic(
        len(loops),
        [(value, [at[axis] for axis in own]) for value, own in (image, filters)],
        [(w.filled(w.constant(0, w.element), shape, dynamic), range(len(axes)))],
        lambda x, y, total: [w.op("arith.addf", total, w.op("arith.mulf", x, y))],
    )
    facts = summed(whole(0), whole(9), 9 * w.sizes["c"], w.element)
    return [_finished(w, (result, axes), "f", facts)]


def _finished(w: Lettered, result: Operand, column: str, facts: Facts) -> Value:
    if w.chance(0.5):
        result = w.each("arith.addf", result, w.whole(w.one_of(column, result[1]), -3, 3, w.element, True))
    if w.chance(0.4):
        result = w.each("arith.maximumf", result, 0)
    return result[0].but(facts=facts)
