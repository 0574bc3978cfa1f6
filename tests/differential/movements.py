"""Steps that move elements: slices, pads, reshapes, transposes, gathers and packing."""

from math import prod

import numpy as np

from differential import scalars
from differential.computations import destination, padded, tamed
from differential.facts import Facts
from differential.program import MOST_ELEMENTS, Value, Writer, listed, typed


def random_slice(w: Writer, whole: Value) -> tuple[str, Value]:
    """The text of a random slice, and a value of its type."""
    offsets, sizes, strides = [], [], []
    for size in whole.shape:
        is_all = size == 0 or w.chance(0.4)
        offsets.append(0 if is_all else w.random.randrange(size))
        strides.append(1 if is_all else w.one_of(1, 1, 1, 2, 3))
        most = -(-(size - offsets[-1]) // strides[-1])
        sizes.append(most if is_all else w.one_of(1, most, w.random.randint(1, most), w.size(most)))
    part = w.value(whole.element, sizes, whole.facts)
    # MLIR 22 refuses a static offset into a dimension of size 0.
    hidden = [size == 0 or w.chance(w.dynamism / 2) for size in whole.shape]
    text = f"{w.mixed(offsets, hidden)} {w.mixed(sizes, part.dynamic)} {w.mixed(strides)}"
    kept = [axis for axis, size in enumerate(sizes) if size != 1 or part.dynamic[axis] or w.chance(0.5)]
    return text, part.but(
        shape=tuple(sizes[axis] for axis in kept), dynamic=tuple(part.dynamic[axis] for axis in kept)
    )


def extract_slice(w: Writer) -> list[Value]:
    source = w.subject(1)
    text, part = random_slice(w, source)
    return [w.emit(part, f"tensor.extract_slice {source}{text} : {source.type} to {part.type}")]


def insert_slice(w: Writer) -> list[Value]:
    """Sometimes of a part of the destination itself, and sometimes computed in place."""
    target = w.subject(1)
    text, part = random_slice(w, target)
    if w.chance(0.35):
        origin = text
        if part.rank == target.rank and 0 not in target.shape and w.chance(0.5):
            origin = f"{[0] * part.rank} {w.mixed(part.shape, part.dynamic)} {[1] * part.rank}"
        part = w.emit(part, f"tensor.extract_slice {target}{origin} : {target.type} to {part.type}")
        if w.chance(0.7):
            (part,) = w.generic(
                part.rank, [], [(part, range(part.rank))], lambda x: [scalars.expression(w, [x], x.element)]
            )
    else:
        part = w.cast(w.operand(part.element, part.shape), part.dynamic)
    result = w.like(target, target.facts | part.facts)
    return [
        w.emit(result, f"tensor.insert_slice {part} into {target}{text} : {part.type} into {target.type}")
    ]


def _with_room(w: Writer, least_rank: int, growth: float) -> Value:
    source = w.subject(least_rank)
    if prod(source.shape) * growth <= MOST_ELEMENTS:
        return source
    return w.source(source.element, w.shape(max(least_rank, 2), int(MOST_ELEMENTS / growth)))


def pad(w: Writer) -> list[Value]:
    source = _with_room(w, 1, 4)
    low, high = ([w.one_of(0, 0, 1, 2, 17 if source.rank == 1 else 1) for _ in source.shape] for _ in "lh")
    fill = (
        w.source(source.element, None) if w.chance(0.3) else w.constant(w.one_of(0, 0, 1, -7), source.element)
    )
    return [padded(w, source, low, high, fill)]


def concat(w: Writer) -> list[Value]:
    first = _with_room(w, 1, 3)
    axis = w.random.randrange(first.rank)
    parts = [first]
    for _ in range(w.one_of(1, 1, 2)):
        shape = list(first.shape)
        shape[axis] = w.one_of(shape[axis], w.size(shape[axis] + 1))
        parts.append(w.operand(first.element, shape))
    parts, known = w.shuffled(parts), first.facts
    shape[axis] = sum(part.shape[axis] for part in parts)
    dynamic = [(any if d == axis else all)(part.dynamic[d] for part in parts) for d in range(first.rank)]
    for part in parts:
        known |= part.facts
    result = w.value(first.element, shape, known, dynamic)
    return [
        w.emit(
            result,
            f"tensor.concat dim({axis}) {listed(parts)} : ({listed(p.type for p in parts)}) -> {result.type}",
        )
    ]


def collapse(w: Writer) -> list[Value]:
    source = w.subject(2)
    groups = [[0]]
    for axis in range(1, source.rank):
        if w.chance(0.4):
            groups.append([])
        groups[-1].append(axis)
    if len(groups) == source.rank:
        groups = [list(range(source.rank))]
    shape = [prod(source.shape[axis] for axis in group) for group in groups]
    result = w.value(
        source.element, shape, source.facts, [any(source.dynamic[axis] for axis in group) for group in groups]
    )
    return [w.emit(result, f"tensor.collapse_shape {source} {groups} : {source.type} into {result.type}")]


def expand(w: Writer) -> list[Value]:
    source = w.subject(1)
    if source.rank >= 5:
        return collapse(w)
    split = w.random.randrange(source.rank)
    size = source.shape[split]
    factor = w.one_of(*(divisor for divisor in range(1, 65) if size % divisor == 0))
    halves = w.shuffled([(factor, False), (size // factor, source.dynamic[split])])
    dimensions = list(zip(source.shape, source.dynamic))
    shape, dynamic = zip(*dimensions[:split], *halves, *dimensions[split + 1 :])
    groups = [[axis, axis + 1] if axis == split else [axis + (axis > split)] for axis in range(source.rank)]
    result = w.value(source.element, shape, source.facts, dynamic)
    sizes = w.mixed(shape, dynamic)
    return [
        w.emit(
            result,
            f"tensor.expand_shape {source} {groups} output_shape {sizes} : {source.type} into {result.type}",
        )
    ]


def cast(w: Writer) -> list[Value]:
    source = w.subject(1)
    return [w.cast(source, [w.chance(0.5) for _ in source.shape])]


def transpose(w: Writer) -> list[Value]:
    source = w.subject(2)
    order = w.shuffled(range(source.rank))
    output = w.cast(
        destination(w, source.element, [source.shape[axis] for axis in order]),
        [source.dynamic[axis] for axis in order],
    )
    return [
        w.emit(
            w.like(output, source.facts),
            f"linalg.transpose ins({typed([source])}) outs({typed([output])}) permutation = {order}",
        )
    ]


def broadcast(w: Writer) -> list[Value]:
    source = _with_room(w, 0, 2)
    if source.rank >= 5:
        return collapse(w)
    axis, shape, dynamic = w.random.randint(0, source.rank), list(source.shape), list(source.dynamic)
    shape.insert(axis, w.size(MOST_ELEMENTS / prod(size or 1 for size in shape)))
    dynamic.insert(axis, w.chance(w.dynamism))
    output = w.empty(source.element, shape, dynamic)
    return [
        w.emit(
            w.like(output, source.facts),
            f"linalg.broadcast ins({typed([source])}) outs({typed([output])}) dimensions = [{axis}]",
        )
    ]


def reindex(w: Writer) -> list[Value]:
    """A copy through an affine map that is no permutation."""
    source = w.subject(1)
    if 0 in source.shape:
        return cast(w)
    shape, indices = list(source.shape), list(range(source.rank))
    axis = w.random.randrange(source.rank)
    size, loop = shape[axis], f"d{axis}"
    forms = [
        (f"{loop} * 2", (size + 1) // 2),
        (f"{loop} + {size // 2}", size - size // 2),
        (f"{loop} floordiv 2", size),
        (str(size - 1), size),
    ]
    indices[axis], shape[axis] = w.one_of(
        *forms, (f"{loop} mod {min(size, 3)}", size), (f"{size - 1} - {loop}", size)
    )
    output = destination(w, source.element, shape)
    return w.generic(source.rank, [(source, indices)], [(output, range(source.rank))], lambda x, _: [x])


def gather(w: Writer) -> list[Value]:
    table = w.subject(1)
    if 0 in table.shape:
        return cast(w)
    axis, shape, element = w.random.randrange(table.rank), list(table.shape), w.one_of("i32", "i64")
    shape[axis] = w.size(MOST_ELEMENTS * shape[axis] / prod(shape))
    loops = [axis] if w.chance(0.7) else list(range(table.rank))
    places = w.numbers.integers(0, table.shape[axis], [shape[loop] for loop in loops]).astype(
        f"int{element[1:]}"
    )
    indices = w.argument(w.value(element, places.shape), places)

    def body(place: Value, _: Value) -> list[Value]:
        position = [w.emit(w.value("index"), f"linalg.index {loop} : index") for loop in range(table.rank)]
        position[axis] = scalars.cast(w, "index_cast", place, "index")
        return [
            w.emit(
                w.value(table.element, None, table.facts),
                f"tensor.extract {table}[{listed(position)}] : {table.type}",
            )
        ]

    return w.generic(
        table.rank, [(indices, loops)], [(destination(w, table.element, shape), range(table.rank))], body
    )


def scatter(w: Writer, target: Value | None = None, combine: str | None = None) -> list[Value]:
    """With repeated indices, so that the order matters; some coordinates count, as an importer's do."""
    target = target or w.subject(1)
    if 0 in target.shape or w.portable or target.facts.error:
        return cast(w)
    depth = w.random.randint(1, target.rank)
    counted = [axis for axis in range(depth) if depth > 1 and w.chance(0.4)]
    batch = [target.shape[axis] for axis in counted]
    room = MOST_ELEMENTS / 8 / prod(batch) / prod(target.shape[depth:])
    if not batch or w.chance(0.8):
        batch.insert(own := w.random.randint(0, len(batch)), w.size(min(room, 300)))
        loops = {axis: loop + (loop >= own) for loop, axis in enumerate(counted)}
    else:
        loops = {axis: loop for loop, axis in enumerate(counted)}
    order, element = w.shuffled(range(depth)), w.one_of("i32", "i64", "i64")
    places = w.numbers.integers(0, [target.shape[axis] for axis in order], [*batch, depth])
    indices = w.argument(
        w.value(element, places.shape, None, [w.chance(w.dynamism) for _ in batch] + [False]),
        places.astype(f"int{element[1:]}"),
    )

    def coordinate(given: Value) -> Value:
        column = w.emit(w.value("index"), f"linalg.index {len(batch)} : index")
        for axis, loop in loops.items():
            counter = scalars.cast(
                w, "index_cast", w.emit(w.value("index"), f"linalg.index {loop} : index"), element
            )
            given = scalars.select(
                w, scalars.compare(w, "eq", column, w.constant(order.index(axis))), counter, given
            )
        return given

    indices = w.mapped(indices, element, coordinate) if counted else indices
    updates = w.operand(target.element, [*batch, *target.shape[depth:]])
    updates = tamed(w, w.source(updates.element, updates.shape) if updates.facts.error else updates, 4)
    combine = combine or w.one_of("overwrite", "combine")
    new, old = (
        w.value(target.element, None, facts) for facts in (updates.facts, target.facts | updates.facts)
    )
    with w.region() as end:
        result = new
        if combine != "overwrite" and target.element != "i1":
            old = old.but(facts=Facts())
            result = scalars.small(w, scalars.add(w, new, scalars.add(w, old, old)), 3)
        body = end(f"iree_linalg_ext.yield {typed([result])}")
    text = (
        f"iree_linalg_ext.scatter dimension_map = {order} unique_indices(false) ins({typed([updates, indices])}) "
        f"outs({typed([target])}) {{\n^bb0({new}: {new.type}, {old}: {old.type}):\n{body}\n}} -> {target.type}"
    )
    return [w.emit(w.like(target, target.facts | result.facts), text)]


def one_element(w: Writer) -> list[Value]:
    """Reads an element, computes on it outside any loop, and writes it elsewhere."""
    source = w.subject()
    if 0 in source.shape:
        return cast(w)
    first, second = (
        listed(w.one_of(w.constant, w.index)(w.random.randrange(size)) for size in source.shape) for _ in "ab"
    )
    x = w.emit(
        w.value(source.element, None, source.facts), f"tensor.extract {source}[{first}] : {source.type}"
    )
    x = scalars.expression(w, [x], x.element)
    result = w.emit(
        w.like(source, source.facts | x.facts), f"tensor.insert {x} into {source}[{second}] : {source.type}"
    )
    return [x, result] if w.chance(0.3) and not w.portable else [result]


def pack(w: Writer) -> list[Value]:
    source = _with_room(w, 1, 4)
    if source.rank > 3:
        return collapse(w)
    tiled = w.shuffled(range(source.rank))[: w.one_of(1, 2)]
    tiles = [w.one_of(1, 2, 3, 8 if source.shape[axis] > 4 else 2) for axis in tiled]
    order = w.shuffled(range(source.rank))
    counts = -(
        -np.array(source.shape)
        // [tiles[tiled.index(axis)] if axis in tiled else 1 for axis in range(source.rank)]
    )
    output = w.empty(
        source.element,
        [*counts[order].tolist(), *tiles],
        [*(source.dynamic[axis] for axis in order), *[False] * len(tiles)],
    )
    fill = w.constant(w.one_of(0, 3), source.element)
    layout = f"outer_dims_perm = {order} inner_dims_pos = {tiled} inner_tiles = {tiles}"
    text = f"linalg.pack {source} padding_value({typed([fill])}) {layout} into {output} : {source.type} -> {output.type}"
    packed = w.emit(w.like(output, source.facts | fill.facts), text)
    if w.chance(0.5):
        return [packed]
    packed = w.mapped(packed, packed.element, lambda x: scalars.expression(w, [x], x.element))
    plain = w.empty(source.element, source.shape, source.dynamic)
    return [
        w.emit(
            w.like(plain, packed.facts),
            f"linalg.unpack {packed} {layout} into {plain} : {packed.type} -> {plain.type}",
        )
    ]


STEPS = (
    *[extract_slice, insert_slice, transpose] * 2,
    pad,
    concat,
    collapse,
    expand,
    cast,
    broadcast,
    reindex,
    gather,
    scatter,
    one_element,
    pack,
)
