"""A random function from a seed: a few steps, some of them in loops and branches."""

from dataclasses import replace

from differential import computations, movements, scalars
from differential.computations import tamed
from differential.facts import whole
from differential.program import Function, Value, Writer, listed, typed

CARRIED = replace(whole(4), knows_zero_sign=False)
"""What holds for a float that a loop carries, before and after every iteration."""


def generate(seed: int, portable: bool = False) -> Function:
    w = Writer(seed, portable)
    made: list[Value] = []
    for _ in range(w.one_of(1, 2, 2, 3, 3, 4, 5, 7)):
        made += step(w)
    uses = "\n".join(statement.text.partition(" = ")[2] for statement in w.statements)
    results = [
        value for value in made[:-1] if w.chance(0.15 if f"{value} " in uses or f"{value}," in uses else 0.7)
    ]
    if w.chance(0.08):  # An argument, a destination or a repeat.
        results.append(w.one_of(*w.tensors, made[-1]))
    return Function(f"f{seed}", tuple(w.arguments), tuple(w.statements), (*results[-3:], made[-1])).pruned()


def step(w: Writer) -> list[Value]:
    steps = [*computations.STEPS, *movements.STEPS, *([loop, loop, _tiles, branch] if w.depth < 2 else [])]
    results = w.one_of(*steps)(w)
    w.tensors += [result for result in results if result.shape is not None]
    return results


def _exact(w: Writer, least_rank: int = 0) -> Value:
    source = w.subject(least_rank)
    return w.source(source.element, source.shape) if source.facts.error else source


def another(w: Writer, old: Value) -> Value:
    """An exact tensor of the same type that depends on `old`."""
    w.tensors.append(old)
    other = step(w)[-1] if w.chance(0.7) else old
    if other.facts.error or other.shape != old.shape:
        other = old
    loops = range(old.rank)

    def body(x: Value, y: Value) -> list[Value]:
        return [scalars.small(w, scalars.add(w, y, scalars.convert(w, x, y.element)), 4)]

    if other.type == old.type and other is not old and w.chance(0.5):
        return tamed(w, other, 4)
    return w.generic(old.rank, [(other, loops)], [(old, loops)], body)[0]


def loop(w: Writer, first: Value | None = None, change=another) -> list[Value]:
    """An `scf.for` or an `scf.while`. With two values, each may take the other's place."""
    first = first or tamed(w, _exact(w), 4)
    initial = [
        first,
        w.one_of(first, w.cast(tamed(w, w.source(first.element, first.shape), 4), first.dynamic)),
    ][: w.one_of(1, 1, 2)]
    lower, one, count = w.constant(0), w.constant(1), w.one_of(w.constant, w.index)(w.one_of(0, 1, 2, 3, 3))
    index, carried = w.value("index"), [w.like(value, CARRIED) for value in initial]
    results, types = [w.like(value) for value in carried], listed(value.type for value in initial)
    is_while = w.chance(0.25)
    with w.region() as end:
        w.tensors += carried
        following = w.shuffled([change(w, carried[0]), *(w.one_of(*carried) for _ in carried[1:])])
        body = end(
            f"scf.yield {typed([scalars.op(w, 'addi', index, one), *following] if is_while else following)}"
        )
    if not is_while:
        bindings = listed(f"{inner} = {outer}" for inner, outer in zip(carried, initial))
        return w.emit(
            results,
            f"scf.for {index} = {lower} to {count} step {one} iter_args({bindings}) -> ({types}) {{\n{body}\n}}",
        )
    before = [w.like(value) for value in (index, *carried)]
    with w.region() as end:
        test = end(f"scf.condition({scalars.compare(w, 'slt', before[0], count)}) {typed(before)}")
    bindings = listed(f"{inner} = {outer}" for inner, outer in zip(before, (lower, *initial)))
    arguments = listed(f"{value}: {value.type}" for value in (index, *carried))
    text = f"scf.while ({bindings}) : (index, {types}) -> (index, {types}) {{\n{test}\n}} do {{\n^bb0({arguments}):\n{body}\n}}"
    return w.emit([w.like(index), *results], text)[1:]


def _tiles(w: Writer) -> list[Value]:
    """A loop that updates one slice after another, each from the one before or from the old value."""
    source = tamed(w, _exact(w, 1), 4)
    if 0 in source.shape:
        return loop(w)
    axis = w.random.randrange(source.rank)
    tile = max(source.shape[axis] // w.one_of(2, 3, 4), 1)
    shape = [tile if d == axis else size for d, size in enumerate(source.shape)]
    lower, upper, stride = w.constant(tile), w.constant(source.shape[axis] // tile * tile), w.constant(tile)
    index, carried = w.value("index"), w.like(source, CARRIED)
    with w.region() as end:
        part = w.value(source.element, shape, CARRIED)
        rest = f"{w.mixed(shape, part.dynamic)} {[1] * source.rank}"
        start, at = (
            f"[{listed(i if d == axis else 0 for d in range(source.rank))}]"
            for i in (w.one_of(index, scalars.op(w, "subi", index, stride)), index)
        )
        w.emit(
            part,
            f"tensor.extract_slice {w.one_of(carried, carried, source)}{start} {rest} : {source.type} to {part.type}",
        )
        updated = w.emit(
            w.like(carried),
            f"tensor.insert_slice {another(w, part)} into {carried}{at} {rest} : {part.type} into {source.type}",
        )
        body = end(f"scf.yield {typed([updated])}")
    return [
        w.emit(
            w.like(carried),
            f"scf.for {index} = {lower} to {upper} step {stride} iter_args({carried} = {source}) -> ({source.type}) {{\n{body}\n}}",
        )
    ]


def branch(w: Writer, source: Value | None = None, change=another) -> list[Value]:
    source, condition = source or tamed(w, _exact(w), 4), w.source("i1", None)
    sides = []
    for changes in w.shuffled([True, w.chance(0.5)]):
        with w.region() as end:
            sides.append(end(f"scf.yield {typed([change(w, source) if changes else source])}"))
    return [
        w.emit(
            w.like(source, CARRIED),
            f"scf.if {condition} -> ({source.type}) {{\n{sides[0]}\n}} else {{\n{sides[1]}\n}}",
        )
    ]
