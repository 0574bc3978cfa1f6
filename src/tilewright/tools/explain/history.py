"""Watches a compilation, and keeps the text of the IR after each pass and what the passes decided."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    UnitAttr,
)
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Operation

from tilewright.ir.forms.printer import to_text
from tilewright.ir.passes import Pass, location_of, walk

Choices = dict[str, str]
"""The strategy of one op, as names and values."""


@dataclass(frozen=True)
class Part:
    """One function of a listing, or what lies between functions."""

    name: str | None
    text: int
    """A position in `History.texts`. Most passes leave most functions alone, so texts are shared."""
    calls: list[str]


@dataclass(frozen=True)
class Listing:
    stage: str
    name: str
    seconds: float | None
    parts: list[Part]


@dataclass
class History:
    texts: dict[str, int] = field(default_factory=dict)
    listings: list[Listing] = field(default_factory=list)
    strategies: dict[str, list[Choices]] = field(default_factory=dict)
    declined: dict[str, list[str]] = field(default_factory=dict)
    _printed: dict[Operation, tuple[list[object], Part]] = field(default_factory=dict)

    def observe(self, stage: str, step: Pass, module: ModuleOp, seconds: float) -> None:
        self.record(stage, step.name, module, seconds)

    def record(self, stage: str, name: str, module: ModuleOp, seconds: float | None) -> None:
        printed = {}
        for op in module.ops:
            # Comparing is much cheaper than printing.
            ops, before = walk(op), self._printed.get(op)
            state = _state(ops)
            printed[op] = before if before is not None and before[0] == state else (state, self._print(ops))
        self._printed = printed
        self.listings.append(Listing(stage, name, seconds, [part for _, part in printed.values()]))

    def record_assembly(self, assembly: str) -> None:
        """Splits it at the labels of functions. A function of the IR has the symbol `fn.<name>`."""
        labels = r"(?:fn|task|entry)\.[\w.]+"
        pieces = re.split(rf"^({labels}):", assembly.expandtabs(), flags=re.MULTILINE)
        parts = [
            self._part(label.removeprefix("fn."), f"{label}:{text}", re.findall(labels, text))
            for label, whole in zip(pieces[1::2], pieces[2::2])
            for text in [re.split(r"^\.Lfunc_end", whole, flags=re.MULTILINE)[0]]
        ]
        self.listings.append(Listing("output", "assembly", None, parts))

    def record_output(self, name: str, text: str) -> None:
        self.listings.append(Listing("output", name, None, [self._part(None, text, [])]))

    def decline(self, op: Operation, reason: str) -> None:
        function: Operation | None = op
        while function is not None and not isinstance(function, FuncOp):
            function = function.parent_op()
        if function is not None:
            place, remarks = location_of(op), self.declined.setdefault(function.sym_name.data, [])
            where = "" if place is None else f"line {place.line}: " if place.line else f"{place.brief}: "
            if (remark := where + reason) not in remarks:
                remarks.append(remark)

    def _print(self, ops: list[Operation]) -> Part:
        symbol = ops[0].get_attr_or_prop("sym_name")
        name = symbol.data if isinstance(symbol, StringAttr) else None
        choices = [each for op in ops[1:] if (each := _choices(op))]
        # Later passes copy a scheduled op for each edge of a tile, and then consume its schedule.
        if name is not None and _kinds(choices) > _kinds(self.strategies.get(name, [])):
            self.strategies[name] = choices
        callees = (op.callee.root_reference.data for op in ops if isinstance(op, CallOp))
        # The host reaches an NPU array through a function that is named after it.
        calls = [callee.removesuffix(".launch") for callee in callees]
        return self._part(name, to_text(ops[0], weights=False).rstrip("\n"), calls)

    def _part(self, name: str | None, text: str, calls: Iterable[str]) -> Part:
        callees = sorted({callee.removeprefix("fn.") for callee in calls})
        return Part(name, self.texts.setdefault(text, len(self.texts)), callees)


def _state(ops: list[Operation]) -> list[object]:
    """All that the text of some ops depends on."""
    state: list[object] = []
    for op in ops:
        state += op, op.parent, *op.operands, *op.result_types, *op.properties.values()
        state += *op.attributes, *op.attributes.values()
    return state


def _choices(op: Operation) -> Choices:
    choices: Choices = {}
    for name, value in op.attributes.items():
        if name.startswith("tw."):
            entries = value.data if isinstance(value, DictionaryAttr) else {name.removeprefix("tw."): value}
            choices |= {key: _spell(entry) for key, entry in entries.items()}
    place = location_of(op) if choices else None
    return choices if place is None else {"line": str(place.line or place.brief), **choices}


def _kinds(choices: list[Choices]) -> int:
    return len({key for each in choices for key in each})


def _spell(attribute: Attribute) -> str:
    if isinstance(attribute, StringAttr):
        return attribute.data
    if isinstance(attribute, IntegerAttr):
        return str(attribute.value.data)
    if isinstance(attribute, DenseArrayBase):
        return str(list(attribute.get_values()))
    if isinstance(attribute, ArrayAttr):
        return ", ".join(map(_spell, attribute.data))
    return "yes" if isinstance(attribute, UnitAttr) else str(attribute)
