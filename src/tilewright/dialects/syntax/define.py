"""Op classes with our syntax: new ones, and subclasses of xDSL's.

    define("memref.realloc", "source:memref size:index? $alignment? -> result:memref", "...")

The second string lists the fields in MLIR's order: operands, `$properties`, `{regions}` and `^successors`,
and then the results. Each may have a `:kind`, and a `?` if it is optional or a `*` if there are any number.
The third string and the keywords are its `Template`.

A subclass keeps xDSL's fields, so `isinstance` and the accessors work on it. It drops xDSL's
hand-written checks, some of which refuse valid programs: `frontend.verifier` has ours.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from xdsl import irdl
from xdsl.dialects import builtin
from xdsl.ir import Attribute, TypeAttribute
from xdsl.irdl import AnyAttr, IRDLOperation, OptPropertyDef, PropertyDef
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, OpTrait, Pure

from tilewright.dialects.array import ArrayElementsAttr
from tilewright.dialects.syntax.codecs import Body
from tilewright.dialects.syntax.pieces import OpT
from tilewright.dialects.syntax.template import Template

PURE, TERMINATOR = [Pure()], [IsTerminator()]
YIELD = " attributes| %arguments : type(arguments)|"

_KINDS: dict[str, Any] = {
    "": Attribute,
    "index": builtin.IndexType,
    "integer": builtin.IntegerType,
    "i1": builtin.i1,
    "i32": builtin.i32,
    "complex": builtin.ComplexType,
    "function": builtin.FunctionType,
    "tensor": builtin.TensorType,
    "memref": builtin.MemRefType,
    "shaped": builtin.MemRefType | builtin.TensorType,
    "vector": builtin.VectorType,
    # The rest are for properties.
    "unit": builtin.UnitAttr,
    "number": builtin.IntegerAttr,
    "float": builtin.FloatAttr,
    "string": builtin.StringAttr,
    "symbol": builtin.SymbolRefAttr,
    "map": builtin.AffineMapAttr,
    "array": builtin.DenseArrayBase,
    "list": builtin.ArrayAttr[builtin.IntegerAttr],
    "elements": ArrayElementsAttr,
    "type": TypeAttribute,
}
_FIELD = re.compile(r"([${^]?)(\w+)\}?:?(\w*)([?*]?)")
_COUNTS = {"": "", "?": "opt_", "*": "var_"}


class Deferred(NamedTuple):
    """An op whose class `op_class` makes when it is first needed. Making them all would slow every start."""

    name: str
    make: Callable[[], type[IRDLOperation]]


class Templated(IRDLOperation):
    SYNTAX: ClassVar[Template]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.SYNTAX.parse(parser, cls)

    def print(self, printer: Printer) -> None:
        self.SYNTAX.for_op(self).print(printer, self)


def amended(
    *,
    any_type: Sequence[str] = (),
    optional: Sequence[str] = (),
    required: dict[str, Attribute | None] | None = None,
    traits: Sequence[OpTrait] | None = None,
) -> Callable[[type[OpT]], type[OpT]]:
    """Decorates a subclass of one of xDSL's ops.

    `any_type` names operands and results that xDSL constrains too far. `optional` and `required` (with
    a default) add or replace properties.
    """

    def decorate(cls: type[OpT]) -> type[OpT]:
        old = cls.get_irdl_definition()
        properties: dict[str, PropertyDef] = {name: OptPropertyDef(AnyAttr()) for name in optional}
        properties |= {name: PropertyDef(AnyAttr(), default) for name, default in (required or {}).items()}

        def loosened(groups: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
            return [(name, type(group)(AnyAttr()) if name in any_type else group) for name, group in groups]

        definition = replace(
            old,
            operands=loosened(old.operands),
            results=loosened(old.results),
            properties={**old.properties, **properties},
            accessor_names={**old.accessor_names, **{name: (name, "property") for name in properties}},
            traits=old.traits if traits is None else irdl.traits_def(*traits),
            assembly_format=None,
        )
        for name, member in irdl.get_accessors_from_op_def(definition, None).items():
            setattr(cls, name, member)
        return cls

    return decorate


def amend(
    base: type[IRDLOperation], syntax: str | Template, /, any_type: Sequence[str] = (), **fields: Any
) -> Deferred:
    """`amended`, for a subclass that needs only a template. The other keywords go to the template."""
    changes = {name: fields.pop(name) for name in ("optional", "required", "traits") if name in fields}

    def make() -> type[IRDLOperation]:
        template = Template(syntax, **fields) if isinstance(syntax, str) else syntax
        cls = type(base.__name__, (Templated, base), {"SYNTAX": template, "name": base.name})
        return amended(any_type=any_type, **changes)(cls)

    return Deferred(base.name, make)


def define(
    name: str,
    layout: str,
    text: str,
    traits: Sequence[OpTrait] = (),
    /,
    defaults: Mapping[str, Attribute] = {},
    **fields: Any,
) -> Deferred:
    """A new op that passes know only by name. `defaults` has the values of properties that are left out."""

    def make() -> type[IRDLOperation]:
        body: dict[str, Any] = {"name": name, "traits": irdl.traits_def(*traits)}
        groups = 0
        for side, listed in zip(("operand", "result"), layout.split("->")):
            for sign, field, kind, count in _FIELD.findall(listed):
                if sign == "$":
                    constraint = codec.kind if isinstance(codec := fields.get(field), Body) else _KINDS[kind]
                    declare: Any = irdl.opt_prop_def if count else irdl.prop_def
                    body[field] = declare(constraint, default_value=defaults.get(field))
                elif sign == "{":
                    body[field] = irdl.region_def() if count else irdl.region_def("single_block")
                elif sign == "^":
                    body[field] = irdl.successor_def()
                else:
                    body[field] = getattr(irdl, f"{_COUNTS[count]}{side}_def")(_KINDS[kind])
                    groups += side == "operand" and bool(count)
        if groups > 1:
            body["irdl_options"] = (irdl.AttrSizedOperandSegments(as_property=True),)
        body |= {"SYNTAX": Template(text, **fields), "__annotations__": {"SYNTAX": ClassVar}}
        return irdl.irdl_op_definition(type(name, (Templated,), body))

    return Deferred(name, make)
