"""A random function with state: globals and arguments that it loads, changes and stores in any order."""

from dataclasses import dataclass

import numpy as np

from differential import generate, movements, scalars
from differential.computations import tamed
from differential.generate import CARRIED, another, step
from differential.program import ELEMENTS, Function, Statement, Value, Writer, listed


@dataclass
class _State:
    like: Value
    symbol: str
    """A global's name, or an argument's."""
    loaded: list[Value]

    @property
    def memref(self) -> str:
        return self.like.type.replace("tensor", "memref")

    def load(self, w: Writer) -> Value:
        source = f"bufferization.to_tensor {self.symbol} : {self.memref} to {self.like.type}"
        if self.symbol.startswith("@"):
            source = f"util.global.load {self.symbol} : {self.like.type}"
        self.loaded.append(w.emit(w.like(self.like), source))
        w.tensors.append(self.loaded[-1])
        return self.loaded[-1]

    def store(self, w: Writer, value: Value) -> None:
        value = w.cast(tamed(w, value, 4), self.like.dynamic)
        text = f"bufferization.materialize_in_destination {value} in writable {self.symbol} : ({value.type}, {self.memref}) -> ()"
        if self.symbol.startswith("@"):
            text = f"util.global.store {value}, {self.symbol} : {value.type}"
        w.statements.append(Statement((), text))


def stateful(seed: int) -> Function:
    w, states, definitions, written = Writer(seed, False), [], [], []
    for number in range(w.one_of(1, 1, 2, 3)):
        element = w.one_of(*(name for name in ELEMENTS if name != "i1"))
        is_twin = states and w.chance(0.5)
        element, shape = (states[0].like.element, states[0].like.shape) if is_twin else (element, _shape(w))
        array, _ = w.data(element, shape, tame=True)
        array = array if array.dtype.kind == "i" else np.clip(array, -4, 4).astype(array.dtype)
        if w.chance(0.5):
            like = w.value(element, shape, CARRIED, [False] * len(shape))
            states.append(_State(like, f"@f{seed}_{number}", []))
            value = f'dense<"0x{array.tobytes().hex().upper()}"> : {like.type}'
            definitions.append(f"util.global private mutable {states[-1].symbol} = {value}\n")
        else:
            like = w.argument(w.value(element, shape, CARRIED), array)
            states.append(_State(like, like.name, []))
            written.append(like)
    seen = [state.load(w) for state in states if w.chance(0.85)]
    made = _actions(w, states, w.one_of(1, 2, 3, 4, 6))
    results = [value for value in (*seen, *made) if w.chance(0.15 if value in seen else 0.4)][-3:]
    # What the call before left in each global is among the results.
    results += [state.load(w) for state in states if state.symbol.startswith("@") and w.chance(0.8)]
    results = results or [states[0].load(w)]
    return Function(
        f"f{seed}",
        tuple(w.arguments),
        tuple(w.statements),
        tuple(results),
        "".join(definitions),
        tuple(written),
    ).pruned()


def _shape(w: Writer) -> tuple[int, ...]:
    while 0 in (shape := w.shape(w.one_of(1, 2, 2, 3), 20_000)):
        pass
    return shape


def _actions(w: Writer, states: list[_State], count: int) -> list[Value]:
    """Some stores come at once, and the others at the end."""
    made, stores = [], []
    for _ in range(count):
        state = w.one_of(*states)
        if w.chance(0.25):
            made += step(w)
        elif w.depth == 0 and w.chance(0.1):
            _repeated(w, states)
        else:
            kind = state.like.type, state.like.shape
            origin = w.one_of(*(s for s in states if (s.like.type, s.like.shape) == kind), state, state)
            value = w.one_of(*origin.loaded[-2:]) if origin.loaded and w.chance(0.85) else origin.load(w)
            for _ in range(w.one_of(0, 1, 1, 1, 2, 3)):
                value = _changed(w, value)
                w.tensors.append(value)
                if w.chance(0.3):
                    w.tensors.append(w.one_of(value, *origin.loaded))
                    made += step(w)
            made.append(value)
            stores.append((state, value))
            if w.chance(0.4):
                state.store(w, stores.pop()[1])
    for state, value in w.shuffled(stores):
        state.store(w, value)
    return made


def _repeated(w: Writer, states: list[_State]) -> None:
    """Loads and stores inside a loop."""
    lower, one, count, index = w.constant(0), w.constant(1), w.index(w.one_of(0, 1, 2)), w.value("index")
    with w.region() as end:
        _actions(w, [_State(state.like, state.symbol, list(state.loaded)) for state in states], 1)
        body = end("scf.yield")
    w.statements.append(Statement((), f"scf.for {index} = {lower} to {count} step {one} {{\n{body}\n}}"))


def _changed(w: Writer, old: Value) -> Value:
    """A new value of the same type, made in one of the ways that could keep its buffer."""
    kind = w.one_of(
        "slice", "slice", "scatter", "scatter", "element", "each", "each", "fresh", "flat", "control"
    )
    if kind == "slice":
        text, part = movements.random_slice(w, old)
        source = w.cast(tamed(w, w.source(part.element, part.shape), 4), part.dynamic)
        if w.chance(0.5):
            view = w.emit(part, f"tensor.extract_slice {old}{text} : {old.type} to {part.type}")
            has_parts = view.rank and 0 not in view.shape
            source = _changed(w, view) if has_parts and w.chance(0.7) else another(w, view)
        return w.emit(
            w.like(old), f"tensor.insert_slice {source} into {old}{text} : {source.type} into {old.type}"
        )
    if kind == "scatter":
        return movements.scatter(w, old, "overwrite" if old.is_float else None)[0]
    if kind == "element":
        x = scalars.small(w, w.source(old.element, None), 4)
        place = listed(w.index(w.random.randrange(size)) for size in old.shape)
        return w.emit(w.like(old), f"tensor.insert {x} into {old}[{place}] : {old.type}")
    if kind == "fresh":
        return w.cast(
            w.mapped(w.source(old.element, old.shape), old.element, lambda x: scalars.small(w, x, 4)),
            old.dynamic,
        )
    if kind == "flat" and not any(old.dynamic) and old.rank > 1:
        flat, groups = w.value(old.element, [np.prod(old.shape)], old.facts, [False]), [list(range(old.rank))]
        flat = _changed(
            w, w.emit(flat, f"tensor.collapse_shape {old} {groups} : {old.type} into {flat.type}")
        )
        sizes = list(old.shape)
        return w.emit(
            w.like(old),
            f"tensor.expand_shape {flat} {groups} output_shape {sizes} : {flat.type} into {old.type}",
        )
    if kind == "control" and w.depth < 2:
        return w.one_of(generate.loop, generate.branch)(w, old, _changed)[0]
    return w.cast(another(w, old), old.dynamic)
