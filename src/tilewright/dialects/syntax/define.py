"""Op classes with our syntax: new ones, and subclasses of xDSL's.

A subclass keeps xDSL's fields, so `isinstance` and the accessors work on it. It drops xDSL's
hand-written checks, some of which refuse valid programs: `frontend.verifier` has ours.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

from xdsl.ir import Attribute
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    OptPropertyDef,
    PropertyDef,
    get_accessors_from_op_def,
    irdl_op_definition,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import OpTrait

from tilewright.dialects.syntax.pieces import OpT
from tilewright.dialects.syntax.template import Template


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
            traits=old.traits if traits is None else traits_def(*traits),
            assembly_format=None,
        )
        for name, member in get_accessors_from_op_def(definition, None).items():
            setattr(cls, name, member)
        return cls

    return decorate


def amend(base: type[OpT], syntax: Template, **changes: Any) -> type[OpT]:
    """`amended`, for a subclass that only needs a template."""
    cls = type(base.__name__, (Templated, base), {"SYNTAX": syntax, "name": base.name})
    return amended(**changes)(cast(type[OpT], cls))


def define(name: str, syntax: Template, /, **fields: Any) -> type[IRDLOperation]:
    """A new op that passes know only by name. `fields` are what its class body would hold."""
    title = name.partition(".")[2].title().replace("_", "").replace(".", "")
    body = {"name": name, "SYNTAX": syntax, "__annotations__": {"SYNTAX": ClassVar}, **fields}
    return irdl_op_definition(cast(type[IRDLOperation], type(f"{title}Op", (Templated,), body)))


def yield_syntax(group: str) -> Template:
    return Template(f" attributes| %{group} : type({group})|")
