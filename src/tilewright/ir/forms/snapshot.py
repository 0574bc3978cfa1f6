"""IR as plain data, to be hashed, or sent to another process and built again there.

It holds all that decides what the ops compute. Unless it is of a whole program, it leaves out where they came
from: in a module that is built from it, an op's line is its position among all the ops.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, cached_property
from typing import Any

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, LocationAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Data, Operation, ParametrizedAttribute, Region, SSAValue

from tilewright.dialects import op_class
from tilewright.dialects.array import Elements
from tilewright.digests import digest
from tilewright.ir.memo import by_identity
from tilewright.ir.passes import walk
from tilewright.ir.surgery import create, link
from tilewright.runtime.collection import without_collection

_Numbers = tuple[int, ...]
_Named = tuple[tuple[str, int], ...]
_Block = tuple[_Numbers, _Numbers, tuple[str | None, ...], list["_Op"]]
"""A block is its arguments, their types, their names, and its ops."""
_Op = tuple[str, _Numbers, _Numbers, _Numbers, _Named, _Named, _Numbers, list[list[_Block]]]
"""An op is its name, operands, results, their types, properties, attributes, successors and regions."""

Edit = Callable[[Operation, str, Attribute], Attribute]
"""Gives what is to be recorded in place of a property of an op of the module itself."""


@dataclass(frozen=True)
class Snapshot:
    """Values and attributes are numbered in the order in which they first appear."""

    ops: list[_Op]
    module_attributes: _Named
    attributes: list[Attribute]
    size: int
    """The number of ops, nested ones included."""
    locations: list[LocationAttr] | None = None

    @staticmethod
    def of(
        ops: Iterable[Operation], attributes: Mapping[str, Attribute] = {}, edit: Edit | None = None
    ) -> Snapshot:
        """Takes the snapshot of a module that would hold `ops` and have `attributes`."""
        recorder = _Recorder()
        recorded = [recorder.op(op, edit, is_outermost=True) for op in ops]
        return Snapshot(recorded, recorder.named(attributes), recorder.attributes, recorder.size)

    @staticmethod
    @without_collection()
    def of_program(module: ModuleOp) -> Snapshot:
        """With the locations, which are part of the errors that the program raises."""
        locations = [op.location for op in walk(module)[1:]]
        return replace(Snapshot.of(module.ops, module.attributes), locations=locations)

    @cached_property
    def digest(self) -> str:
        """Equal digests mean equal programs, down to the elements of their constants."""
        spelled = [_spelling(attribute) for attribute in self.attributes]
        Elements.name_all(elements for _, held in spelled for elements in held)
        texts = [(text, *(elements.digest for elements in held)) for text, held in spelled]
        places = [_spelling(each)[0] for each in self.locations or ()]
        return digest(self.ops, self.module_attributes, texts, places)

    @without_collection()
    def module(self) -> ModuleOp:
        builder = _Rebuilder(self.attributes, self.locations or map(_line, range(self.size)))
        module = ModuleOp([builder.op(op, []) for op in self.ops], builder.named(self.module_attributes))
        for op, operands in builder.unfinished:
            op.operands = [builder.values[number] for number in operands]
        return module


class _Recorder:
    def __init__(self) -> None:
        self.attributes: list[Attribute] = []
        self.size = 0
        self._values: dict[SSAValue, int] = {}
        self._by_identity: dict[int, tuple[Attribute, int]] = {}
        self._by_spelling: dict[tuple[str, tuple[Elements, ...]], int] = {}

    def attribute(self, attribute: Attribute) -> int:
        if (known := self._by_identity.get(id(attribute))) is None:
            number = self._by_spelling.setdefault(_spelling(attribute), len(self.attributes))
            if number == len(self.attributes):
                self.attributes.append(attribute)
            known = self._by_identity[id(attribute)] = attribute, number
        return known[1]

    def named(self, attributes: Mapping[str, Attribute]) -> _Named:
        return tuple([(name, self.attribute(value)) for name, value in attributes.items()])

    def values(self, values: Iterable[SSAValue]) -> _Numbers:
        numbers = self._values
        return tuple([numbers.setdefault(value, len(numbers)) for value in values])

    def types(self, values: Iterable[SSAValue]) -> _Numbers:
        return tuple([self.attribute(value.type) for value in values])

    def op(self, op: Operation, edit: Edit | None = None, is_outermost: bool = False) -> _Op:
        self.size += 1
        properties = op.properties
        if edit is not None:
            properties = {name: edit(op, name, value) for name, value in properties.items()}
        return (
            op.name,
            self.values(op.operands),
            self.values(op.results),
            self.types(op.results),
            self.named(properties),
            self.named(op.attributes),
            tuple([block.parent.get_block_index(block) for block in op.successors if block.parent]),
            [[self.block(block, is_outermost) for block in region.blocks] for region in op.regions],
        )

    def block(self, block: Block, keeps_names: bool) -> _Block:
        """Callers see the names of a function's arguments."""
        names = tuple(argument.name_hint for argument in block.args) if keeps_names else ()
        return self.values(block.args), self.types(block.args), names, [self.op(op) for op in block.ops]


class _Rebuilder:
    def __init__(self, attributes: list[Attribute], locations: Iterable[LocationAttr]):
        self.attributes = attributes
        self.values: dict[int, SSAValue] = {}
        self.unfinished: list[tuple[Operation, _Numbers]] = []
        """The ops that use a value before it is defined."""
        self._locations = iter(locations)

    def named(self, numbers: _Named) -> dict[str, Attribute]:
        return {name: self.attributes[number] for name, number in numbers}

    def op(self, recorded: _Op, blocks: list[Block]) -> Operation:
        name, operands, results, types, properties, attributes, successors, regions = recorded
        location = next(self._locations)
        is_ready = all(number in self.values for number in operands)
        op = create(
            op_class(name),
            [self.values[number] for number in operands] if is_ready else (),
            [self.attributes[number] for number in types],
            self.named(properties),
            [self.region(region) for region in regions],
            location,
        )
        op.attributes = self.named(attributes)
        if successors:
            op.successors = [blocks[number] for number in successors]
        self.values.update(zip(results, op.results))
        if not is_ready:
            self.unfinished.append((op, operands))
        return op

    def region(self, recorded: list[_Block]) -> Region:
        blocks = [Block(arg_types=[self.attributes[number] for number in each[1]]) for each in recorded]
        for block, (arguments, _, names, ops) in zip(blocks, recorded):
            self.values.update(zip(arguments, block.args))
            for argument, name in zip(block.args, names):
                argument.name_hint = name
            for op in ops:
                link(self.op(op, blocks), block, None)
        return Region(blocks)


@cache
def _line(position: int) -> FileLineColLoc:
    return FileLineColLoc(StringAttr(""), IntAttr(position), IntAttr(0))


@by_identity
def _plain_spelling(attribute: Attribute) -> tuple[str, tuple[Elements, ...]]:
    arrays: list[Elements] = []
    return _spell(attribute, arrays), tuple(arrays)


def _spelling(attribute: Attribute) -> tuple[str, tuple[Elements, ...]]:
    """All of an attribute as text, but for the arrays that it holds."""
    if attribute.name == "tw.array":  # A memo would keep the weights alive.
        arrays: list[Elements] = []
        return _spell(attribute, arrays), tuple(arrays)
    return _plain_spelling(attribute)


def _spell(value: Any, arrays: list[Elements]) -> str:
    if isinstance(value, ParametrizedAttribute):
        return f"{value.name}({','.join([_spell(each, arrays) for each in value.parameters])})"
    if isinstance(value, Data):
        return f"{value.name}<{_spell(value.data, arrays)}>"
    if isinstance(value, tuple | list):
        return f"[{','.join([_spell(each, arrays) for each in value])}]"
    if isinstance(value, frozenset | set):
        return f"{{{','.join(sorted(_spell(each, arrays) for each in value))}}}"
    if isinstance(value, Mapping):
        return _spell(list(value.items()), arrays)
    if isinstance(value, float):
        return struct.pack("<d", value).hex()  # A NaN has a sign and a payload.
    if isinstance(value, Elements):
        arrays.append(value)
        return "array"
    return value.name if isinstance(value, Enum) else repr(value)
