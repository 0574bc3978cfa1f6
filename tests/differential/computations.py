"""Steps that compute: elementwise ops, contractions, convolutions, pooling and reductions."""

from dataclasses import replace
from math import inf, prod

from differential import facts, scalars
from differential.facts import Facts
from differential.program import ELEMENTS, MOST_ELEMENTS, Value, Writer, listed, typed, width
from differential.scalars import convert, op

_MOST_PRODUCTS = 20_000_000
_ACCUMULATORS = {
    "f16": ("f32", "f32", "f16"),
    "bf16": ("f32", "f32", "bf16"),
    "i8": ("i32", "i32", "i32", "i8", "i16"),
    "i16": ("i32", "i16"),
}
_PRODUCTS = {
    "matmul": "mk,kn,mn",
    "batch_matmul": "bmk,bkn,bmn",
    "batch_reduce_matmul": "bmk,bkn,mn",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "batch_matvec": "bmk,bk,bm",
    "dot": "k,k,",
    "mmt4d": "mkxz,nkyz,mnxy",
}
_CONVOLUTIONS = {
    "conv_1d_nwc_wcf": "nwc,Wcf,nwf",
    "conv_1d_ncw_fcw": "ncw,fcW,nfw",
    "conv_2d_nhwc_hwcf": "nhwc,HWcf,nhwf",
    "conv_2d_nhwc_fhwc": "nhwc,fHWc,nhwf",
    "conv_2d_nchw_fchw": "nchw,fcHW,nfhw",
    "conv_2d_ngchw_gfchw": "ngchw,gfcHW,ngfhw",
    "conv_3d_ndhwc_dhwcf": "ndhwc,DHWcf,ndhwf",
    "depthwise_conv_1d_nwc_wc": "nwc,Wc,nwc",
    "depthwise_conv_2d_nhwc_hwc": "nhwc,HWc,nhwc",
    "depthwise_conv_2d_nchw_chw": "nchw,cHW,nchw",
    "depthwise_conv_2d_nhwc_hwcm": "nhwc,HWcm,nhwcm",
    "pooling_nhwc_max": "nhwc,HW,nhwc",
    "pooling_nhwc_min": "nhwc,HW,nhwc",
    "pooling_nhwc_sum": "nhwc,HW,nhwc",
    "pooling_nchw_max": "nchw,HW,nchw",
    "pooling_nchw_sum": "nchw,HW,nchw",
    "pooling_nwc_max": "nwc,W,nwc",
}


def tamed(w: Writer, value: Value, bound: int) -> Value:
    """A tensor within a bound, and whole if it is exact."""
    if not value.is_float or (value.facts.bound <= bound and (value.facts.is_whole or value.facts.error)):
        return value
    return w.mapped(value, value.element, lambda x: scalars.small(w, x, bound))


def destination(w: Writer, element: str, shape) -> Value:
    """For an op that only writes. An old value as the destination must survive."""
    old = w.pick(lambda tensor: (tensor.element, tensor.shape) == (element, tuple(shape)))
    return old if old is not None and w.chance(0.3) else w.empty(element, shape)


def _initial(w: Writer, element: str, shape) -> Value:
    if w.chance(0.3):
        return tamed(w, w.operand(element, shape, tame=True), 16)
    filled = w.filled(w.constant(w.one_of(0, 0, 0, 1, -3), element), shape)
    w.tensors.insert(0, filled)
    return filled


def elementwise(w: Writer) -> list[Value]:
    first = w.subject()
    loops = w.shuffled(range(first.rank)) if w.chance(0.2) else list(range(first.rank))
    extents = [first.shape[loops.index(loop)] for loop in range(first.rank)]
    inputs = [(first, loops)]
    for _ in range(w.one_of(0, 0, 1, 1, 1, 2)):
        used = [loop for loop in range(first.rank) if w.chance(0.75)]
        used = w.shuffled(used) if w.chance(0.2) else used
        indices = ["0" if w.chance(0.1) else loop for loop in used]
        element = first.element if w.chance(0.85) else w.one_of(*ELEMENTS)
        inputs.append((w.operand(element, [1 if i == "0" else extents[i] for i in indices]), indices))
    captured = [w.source(first.element, None)] if w.chance(0.1) else []
    reads_output = w.chance(0.15)
    outputs = []
    for _ in range(w.one_of(1, 1, 1, 1, 1, 2)):
        order = w.shuffled(range(first.rank)) if w.chance(0.15) else range(first.rank)
        element, shape = scalars.next_element(w, first), [extents[loop] for loop in order]
        outputs.append((w.operand(element, shape) if reads_output else destination(w, element, shape), order))

    def body(*elements: Value) -> list[Value]:
        values = [*elements[: len(elements) if reads_output else len(inputs)], *captured]
        if first.rank and w.chance(0.15):
            index = w.emit(w.value("index"), f"linalg.index {w.random.randrange(first.rank)} : index")
            values.append(scalars.cast(w, "index_cast", index, "i32"))
        return [scalars.expression(w, values, output.element) for output, _ in outputs]

    return w.generic(first.rank, inputs, outputs, body)


def tensor_arithmetic(w: Writer) -> list[Value]:
    first = w.subject()
    second = w.cast(w.operand(first.element, first.shape), first.dynamic)
    return [convert(w, scalars.combine(w, first, second), scalars.next_element(w, first))]


def _factor_bound(element: str, count: int) -> int:
    """The largest size of factors whose sum of products stays exact."""
    return int(min(max((facts.exact_limit(element) - 16) / max(count, 1), 1) ** 0.5, 64))


def _product_facts(left: Value, right: Value, initial: Value, count: int) -> Facts:
    if not initial.is_float:
        return Facts()
    return facts.summed(
        initial.facts, facts.multiplied(left.facts, right.facts, initial.element), count, initial.element
    )


def _operands(w: Writer, left: Value, right_shape, output_shape, count: int) -> tuple[Value, Value, Value]:
    """The factors and the destination of a sum of `count` products."""
    element = w.one_of(*_ACCUMULATORS.get(left.element, [left.element]))
    if left.is_float and count + 16 > facts.exact_limit(element):
        element = "f32"
    right = w.operand(left.element, right_shape, tame=w.chance(0.9), constants=0.4)
    if left.is_float and not (width(element) > 16 and max(left.facts.bound, right.facts.bound) <= 4):
        left, right = (tamed(w, value, _factor_bound(element, count)) for value in (left, right))
    return left, right, _initial(w, element, output_shape)


def _complete(w: Writer, sizes: dict[str, int], operands: list[str]) -> None:
    """Chooses the sizes that are still open, within the limits."""
    for letter in w.shuffled(dict.fromkeys("".join(operands))):
        if letter not in sizes:
            room = [
                MOST_ELEMENTS / prod(sizes.get(x) or 1 for x in indices)
                for indices in operands
                if letter in indices
            ]
            most = min(*room, _MOST_PRODUCTS / prod(size or 1 for size in sizes.values()))
            sizes[letter] = (
                max(w.size(most), w.size(most)) if letter in "mnkcf" and w.chance(0.6) else w.size(most)
            )


def _first_operand(w: Writer, operands: list[str]) -> tuple[Value, dict[str, int]]:
    left = w.pick(lambda tensor: tensor.rank == len(operands[0]) and tensor.element != "i1")
    sizes = dict(zip(operands[0], left.shape)) if left else {}
    _complete(w, sizes, operands)
    element = w.one_of(*(element for element in ELEMENTS if element != "i1"))
    return left or w.source(element, [sizes[letter] for letter in operands[0]], tame=w.chance(0.9)), sizes


def _named(w: Writer, name: str, inputs: list[Value], output: Value, known: Facts) -> list[Value]:
    text = f"linalg.{name} ins({typed(inputs)}) outs({typed([output])}) -> {output.type}"
    return [w.emit(w.like(output, known), text)]


def contraction(w: Writer) -> list[Value]:
    name = w.one_of(*_PRODUCTS, *["matmul"] * 8, "batch_matmul", *["generic"] * 8)
    if name == "generic":
        batch, rows, columns, sums = (
            group[: w.one_of(*counts)]
            for group, counts in (
                ("bc", (0, 0, 0, 1, 2)),
                ("mp", (0, 1, 1, 1, 2)),
                ("nq", (0, 1, 1, 1, 2)),
                ("kl", (0, 1, 1, 1, 1, 1, 2, 2)),
            )
        )
        operands = [batch + rows + sums, batch + sums + columns, batch + rows + columns]
        operands = ["".join(w.shuffled(indices)) if w.chance(0.5) else indices for indices in operands]
    else:
        operands = _PRODUCTS[name].split(",")
    left, sizes = _first_operand(w, operands)
    count = prod(size for letter, size in sizes.items() if letter not in operands[2])
    left, right, initial = _operands(
        w, left, *([sizes[x] for x in indices] for indices in operands[1:]), count
    )
    known = _product_facts(left, right, initial, count)
    if name == "matmul" and (left.element, initial.element) == ("i8", "i32") and w.chance(0.3):
        zeros = [w.constant(w.one_of(-128, 3, 0), "i32"), w.source("i32", None)]
        return _named(w, "quantized_matmul", [left, right, *w.shuffled(zeros)], initial, known)
    if name != "generic":
        return _named(w, name, [left, right], initial, known)

    def body(a: Value, b: Value, total: Value) -> list[Value]:
        factors = w.shuffled(convert(w, x, total.element) for x in (a, b))
        product = op(w, "mulf" if total.is_float else "muli", *factors)
        return [op(w, "addf" if total.is_float else "addi", *w.shuffled([total, product]), known=known)]

    letters = w.shuffled(sizes)
    accesses = [
        (value, [letters.index(x) for x in indices])
        for value, indices in zip((left, right, initial), operands)
    ]
    return w.generic(len(letters), accesses[:2], accesses[2:], body)


def padded(w: Writer, source: Value, low, high, fill: Value) -> Value:
    hidden = [w.chance(w.dynamism / 4) for _ in low]
    shape = [sum(sizes) for sizes in zip(low, source.shape, high)]
    result = w.value(
        source.element, shape, source.facts | fill.facts, [a or b for a, b in zip(source.dynamic, hidden)]
    )
    amounts = f"low{w.mixed(low, hidden)} high{w.mixed(high, hidden)}"
    indices = listed(f"{w.value('index')}: index" for _ in shape)
    return w.emit(
        result,
        f"tensor.pad {source} {amounts} {{\n^bb0({indices}):\n  tensor.yield {typed([fill])}\n}} : {source.type} to {result.type}",
    )


def convolution(w: Writer) -> list[Value]:
    name = w.one_of(*_CONVOLUTIONS, *["conv_2d_nhwc_hwcf", "conv_2d_nchw_fchw"] * 4)
    image_indices, window_indices, output_indices = _CONVOLUTIONS[name].split(",")
    spatial = [letter.lower() for letter in window_indices if letter.isupper()]
    image = w.pick(
        lambda t: (
            t.rank == len(image_indices) and t.element != "i1" and 0 not in t.shape and prod(t.shape) < 20_000
        )
    )
    if image is None:
        sizes = {"n": w.size(3), "g": w.size(4)} | {
            x: 1 + w.size(6 if len(spatial) == 3 else 17) for x in spatial
        }
        _complete(w, sizes, [image_indices + "n"])
        sizes["c"] = min(sizes["c"], 130)
        image = w.source(
            w.one_of(*(e for e in ELEMENTS if e != "i1")), [sizes[x] for x in image_indices], tame=True
        )
    is_usual = w.chance(0.35)
    if is_usual or w.chance(0.3):
        low, high = (
            [(1 if is_usual else w.one_of(0, 1, 2)) * (x in spatial) for x in image_indices] for _ in "lh"
        )
        image = padded(w, image, low, high, w.constant(w.one_of(0, 0, 0, 2), image.element))
    sizes = dict(zip(image_indices, image.shape))
    strides, dilations = ([1 if is_usual else w.one_of(1, 1, 2, 3) for _ in spatial] for _ in "sd")
    for letter, stride, dilation in zip(spatial, strides, dilations):
        window = sizes[letter.upper()] = min(
            3 if is_usual else w.one_of(1, 2, 3, 5), (sizes[letter] - 1) // dilation + 1
        )
        sizes[letter] = (sizes[letter] - (window - 1) * dilation - 1) // stride + 1
    _complete(w, sizes, [window_indices, output_indices])
    window_shape, output_shape = ([sizes[x] for x in indices] for indices in (window_indices, output_indices))
    count = prod(sizes[x] for x in window_indices if x not in output_indices)
    vector = f"vector<{len(spatial)}xi64>"
    spelled = f"{name} {{dilations = dense<{dilations}> : {vector}, strides = dense<{strides}> : {vector}}}"
    if name.startswith("pooling"):
        window, initial = w.empty(image.element, window_shape), _initial(w, image.element, output_shape)
        if not (image.is_float and name.endswith("sum")):
            return _named(w, spelled, [image, window], initial, image.facts | initial.facts)
        image = tamed(w, image, 7)
        return _named(
            w,
            spelled,
            [image, window],
            initial,
            facts.summed(initial.facts, image.facts, count, image.element),
        )
    image, window, initial = _operands(w, image, window_shape, output_shape, count)
    known = _product_facts(image, window, initial, count)
    return _named(w, spelled, [image, window], initial, known)


def _axes(w: Writer, source: Value) -> tuple[list[int], list[int]]:
    """The dimensions to reduce, and the others."""
    reduced = (
        [source.rank - 1]
        if w.chance(0.4)
        else sorted(w.shuffled(range(source.rank))[: w.random.randint(1, source.rank)])
    )
    return reduced, [axis for axis in range(source.rank) if axis not in reduced]


def _accumulate(w: Writer, total: Value, term: Value, count: int) -> Value:
    if not total.is_float:
        names = (
            ("andi", "ori", "xori")
            if total.element == "i1"
            else ("addi", "addi", "addi", "muli", "xori", "andi", "ori", "maxsi", "minsi", "maxui", "minui")
        )
        if total.element != "i1" and w.chance(0.1):  # The order of this one matters.
            return op(w, "subi", term, total) if count < 2000 else op(w, "addi", term, total)
        return op(w, w.one_of(*names), *w.shuffled([total, term]))
    if w.chance(0.45) or count + 16 > facts.exact_limit(total.element):
        name, known = (
            w.one_of("maximumf", "maximumf", "minimumf", "maxnumf", "minnumf"),
            total.facts | term.facts,
        )
        return op(
            w,
            name,
            *w.shuffled([total, term]),
            known=replace(known, knows_zero_sign=known.knows_zero_sign and "num" not in name),
        )
    term = scalars.small(w, term, min(_factor_bound(total.element, count) ** 2, 200))
    return op(
        w,
        "addf",
        *w.shuffled([total, term]),
        known=facts.summed(total.facts, term.facts, count, total.element),
    )


def reduction(w: Writer) -> list[Value]:
    """Perhaps with a producer in its body, two results, and a consumer over the whole input."""
    source = w.subject(1)
    loops, (reduced, kept) = list(range(source.rank)), _axes(w, source)
    kept = w.shuffled(kept) if w.chance(0.15) else kept
    count = prod(source.shape[axis] for axis in reduced)
    outputs = [
        (_initial(w, scalars.next_element(w, source), [source.shape[axis] for axis in kept]), kept)
        for _ in range(w.one_of(1, 1, 1, 1, 2))
    ]

    def body(x: Value, *totals: Value) -> list[Value]:
        terms = [
            scalars.expression(w, [x], t.element) if w.chance(0.4) else convert(w, x, t.element)
            for t in totals
        ]
        return [_accumulate(w, total, term, count) for total, term in zip(totals, terms)]

    results = w.generic(source.rank, [(source, loops)], outputs, body)
    if w.chance(0.6):
        return results
    w.tensors += results
    output = destination(w, source.element, source.shape)
    inputs = [(source, loops), *((result, kept) for result in results)]
    return w.generic(
        source.rank,
        inputs,
        [(output, loops)],
        lambda *xs: [scalars.expression(w, list(xs[:-1]), source.element)],
    )


def argmax(w: Writer) -> list[Value]:
    """In the forms that front ends write, which differ in what a NaN and a tie do."""
    source = w.subject(1)
    if source.facts.error or source.element == "i1":
        return reduction(w)
    axis = w.random.randrange(source.rank)
    kept = [loop for loop in range(source.rank) if loop != axis]
    shape, index_type = [source.shape[loop] for loop in kept], w.one_of("i32", "i64")
    lowest = w.constant(-inf if source.is_float else -(1 << width(source.element) - 1), source.element)
    outputs = [(w.filled(start, shape), kept) for start in (lowest, w.constant(0, index_type))]

    def body(x: Value, best: Value, place: Value) -> list[Value]:
        index = scalars.cast(
            w, "index_cast", w.emit(w.value("index"), f"linalg.index {axis} : index"), index_type
        )
        wins = scalars.compare(
            w, w.one_of("ogt", "ogt", "oge", "ugt") if x.is_float else w.one_of("sgt", "sge"), x, best
        )
        value = (
            scalars.select(w, wins, x, best)
            if w.chance(0.4)
            else op(w, "maximumf" if x.is_float else "maxsi", x, best, known=x.facts | best.facts)
        )
        return [value, scalars.select(w, wins, index, place)]

    return w.generic(source.rank, [(source, range(source.rank))], outputs, body)


def softmax(w: Writer) -> list[Value]:
    source = w.subject(1, floats=True)
    axis = w.one_of(source.rank - 1, w.random.randrange(source.rank))
    if width(source.element) == 16 and source.shape[axis] > 8:
        source = w.mapped(source, "f32", lambda x: convert(w, x, "f32"))
    if source.facts.bound > 64:
        source = w.mapped(source, source.element, lambda x: scalars.clamp(w, x, 8))
    error = 3 * source.facts.error + (8 + source.shape[axis] ** 0.5) * facts.epsilon(source.element)
    output = destination(w, source.element, source.shape)
    output = w.cast(output, source.dynamic)
    return _named(w, f"softmax dimension({axis})", [source], output, Facts(1.1, False, error, False))


STEPS = (
    *[elementwise] * 7,
    tensor_arithmetic,
    *[contraction] * 5,
    *[convolution] * 3,
    *[reduction] * 4,
    argmax,
    softmax,
)
