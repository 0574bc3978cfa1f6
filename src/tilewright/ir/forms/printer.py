"""IR as text, in the layout of `mlir-opt`."""

import math
import re
from io import StringIO

import numpy as np
from xdsl.dialects import arith, func
from xdsl.dialects.builtin import (
    AffineMapAttr,
    AffineSetAttr,
    AnyFloat,
    IntegerAttr,
    IntegerType,
    MemRefType,
    ModuleOp,
    UnregisteredOp,
)
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, SSAValue
from xdsl.traits import IsolatedFromAbove

from tilewright.dialects.array import ArrayElementsAttr, Elements, ElementsPrinter
from tilewright.dialects.syntax.affine import map_text, set_text
from tilewright.dialects.syntax.numbers import literal_text, repeats, words_of
from tilewright.elements import FLOATS
from tilewright.ir.types import static_shape

_INLINE_ELEMENTS = 256
"""A constant with more goes to the trailer, unless it is a splat."""


def to_text(op: Operation, generic: bool = False, *, weights: bool = True) -> str:
    """The text of an op. That of a module parses back to an equal one, unless `weights` are left out."""
    printer = _Printer(generic, weights, aliases=isinstance(op, ModuleOp))
    printer.print_op(op)
    heading = [f"{name} = {text}\n" for text, name in printer.aliases.items()]
    return "".join([*heading, printer.text.getvalue(), "\n", *printer.trailer()])


class _Names:
    """Gives out names that are unique in one function."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        self.counts: dict[str, int] = {}

    def numbered(self, prefix: str) -> str:
        while True:
            number = self.counts.get(prefix, 0)
            self.counts[prefix] = number + 1
            if (name := f"{prefix}{number}") not in self.taken:
                self.taken.add(name)
                return name

    def like(self, hint: str) -> str:
        if hint in self.taken:
            return self.numbered(f"{hint}_")
        self.taken.add(hint)
        return hint


def _hint(result: OpResult) -> str | None:
    if result.name_hint or not isinstance(result.op, arith.ConstantOp):
        return result.name_hint
    value = result.op.properties["value"]
    if not isinstance(value, IntegerAttr):
        return "cst"
    if not isinstance(value.type, IntegerType):
        return f"c{value.value.data}"
    return (
        str(bool(value.value.data)).lower()
        if value.type.bitwidth == 1
        else f"c{value.value.data}_{value.type}"
    )


class _Printer(ElementsPrinter):
    def __init__(self, generic: bool, weights: bool, aliases: bool):
        self.text = StringIO()
        super().__init__(self.text, print_generic_format=generic)
        self.weights, self.use_aliases = weights, aliases
        self.aliases: dict[str, str] = {}
        self.alias_names, self.resource_names, self.names = _Names(), _Names(), _Names()
        self.resources: dict[Elements, str] = {}
        self.spellings: dict[int, tuple[Attribute, str]] = {}
        """By `id`, since hashing a type is slower than printing it. The entry keeps the object alive."""

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        if "\n" in text:
            super().print_string(text, indent=indent)
        else:
            self.stream.write(text)

    def print_op(self, op: Operation) -> None:
        if op.results:
            names = [self._name(result) for result in op.results]
            grouped = names[0].endswith("#0")
            self.print_string(f"%{names[0][:-2]}:{len(names)} = " if grouped else f"%{', %'.join(names)} = ")
        outer = self.names
        if op.regions and op.has_trait(IsolatedFromAbove, value_if_unregistered=False):
            self.names = _Names()
            self.names.taken |= outer.taken
        if isinstance(op, UnregisteredOp):
            self._print_generic(op, op.op_name.data)
        elif self.print_generic_format or type(op).print is Operation.print:
            self._print_generic(op, op.name)
        else:
            parent = op.parent_op()
            in_function = isinstance(parent, func.FuncOp)
            self.print_string(op.name.removeprefix("func." if in_function and not op.regions else "builtin."))
            op.print(self)
        self.names = outer

    def _print_generic(self, op: Operation, name: str) -> None:
        self.print_string_literal(name)
        self.print_operands(op.operands)
        self.print_successors(op.successors)
        self._print_op_properties(dict(sorted(op.properties.items())))
        self.print_regions(op.regions)
        self.print_op_attributes(op.attributes, reserved_attr_names=["op_name__"])
        self.print_string(" : ")
        self.print_operation_type(op)

    def _name(self, value: SSAValue) -> str:
        names = self._ssa_values
        if value in names:
            return names[value]
        if not isinstance(value, OpResult):
            is_entry = isinstance(value, BlockArgument) and value.block.prev_block is None
            hint = value.name_hint
            if hint is None or re.fullmatch(r"arg\d+", hint):
                names[value] = self.names.numbered("arg" if is_entry else "")
            else:
                names[value] = self.names.like(hint)
            return names[value]
        results = value.op.results
        hints = [_hint(result) for result in results]
        if len(results) > 1 and len(set(hints)) == 1:
            group = self.names.like(hints[0]) if hints[0] else self.names.numbered("")
            names.update({result: f"{group}#{result.index}" for result in results})
        else:
            for result, hint in zip(results, hints):
                names[result] = self.names.like(hint) if hint else self.names.numbered("")
        return names[value]

    def print_ssa_value(self, value: SSAValue) -> str:
        name = self._name(value)
        self.stream.write(f"%{name}")
        return name

    def _populate_block_name(self, block: Block, block_index: int | None = None) -> None:
        if block_index is None and block.parent is not None:
            block_index = block.parent.get_block_index(block)
        self._blocks[block] = f"bb{block_index}"

    def print_attribute(self, attribute: Attribute) -> None:
        if id(attribute) not in self.spellings:
            self.spellings[id(attribute)] = attribute, self._spell(attribute)
        self.stream.write(self.spellings[id(attribute)][1])

    def _spell(self, attribute: Attribute) -> str:
        if isinstance(attribute, AffineMapAttr):
            return self._alias("#map", f"affine_map<{map_text(attribute.data)}>")
        if isinstance(attribute, AffineSetAttr):
            return self._alias("#set", f"affine_set<{set_text(attribute.data)}>")
        outer = self.stream
        self.stream = inner = StringIO()
        super().print_attribute(attribute)
        self.stream = outer
        if isinstance(attribute, MemRefType) and isinstance(attribute.memory_space, IntegerAttr):
            return re.sub(r" : i64>$", ">", inner.getvalue())
        return inner.getvalue()

    def _alias(self, prefix: str, text: str) -> str:
        if self.use_aliases and text not in self.aliases:
            self.aliases[text] = self.alias_names.numbered(prefix).replace(f"{prefix}0", prefix)
        return self.aliases.get(text, text)

    def print_float(self, value: float, type: AnyFloat) -> None:
        self.print_string(words_of(np.array([value]).astype(FLOATS[str(type)]))[0])

    def print_elements(self, attribute: ArrayElementsAttr) -> None:
        elements = attribute.elements.data
        is_small = math.prod(static_shape(attribute.type) or ()) <= _INLINE_ELEMENTS
        if is_small or (elements.name is None and repeats(elements.array)):
            self.print_string(f"dense<{literal_text(elements.array)}>")
        elif not self.weights:
            self.print_string("dense_resource<__elided__>")
        else:
            if elements not in self.resources:
                hint = re.sub(r"[^\w.$]|^(?=[\d.$])", "_", elements.name or "constant", flags=re.ASCII)
                self.resources[elements] = self.resource_names.like(hint)
            self.print_string(f"dense_resource<{self.resources[elements]}>")

    def trailer(self) -> list[str]:
        """The resources. Each starts with its alignment, which is 64."""
        parts: list[str] = []
        for elements, name in self.resources.items():
            digits = elements.array.tobytes().hex().upper()
            parts += [",\n" if parts else "", f'      {name}: "0x40000000', digits, '"']
        return (
            ["\n{-#\n  dialect_resources: {\n    builtin: {\n", *parts, "\n    }\n  }\n#-}\n"]
            if parts
            else []
        )
