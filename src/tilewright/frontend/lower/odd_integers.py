"""Compute on integers of odd widths, such as `i48`, in 64 bits. In storage, their spare bits are zero.

Before:  %q = arith.divsi %a, %b : i48
After:   %q = (arith.divsi (%a << 16 >> 16), (%b << 16 >> 16) : i64) & 0xFFFFFFFFFFFF

`StoreAsIntegers` then gives every value that is left its wider type.
"""

from collections.abc import Sequence

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerType, ModuleOp, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.frontend.rewriting import apply, integer_property, retyped
from tilewright.frontend.storage import stored_as
from tilewright.ir.builder import INTEGER_PREDICATES, Builder
from tilewright.ir.passes import Pass, error_at, walk
from tilewright.ir.types import bit_width

_SIGNED = [
    "divsi",
    "floordivsi",
    "ceildivsi",
    "remsi",
    "minsi",
    "maxsi",
    "shrsi",
    "extsi",
    "sitofp",
    "index_cast",
    "absi",
    "ipowi",
]
_REFUSED = ("addui_extended", "mulsi_extended", "mului_extended", "bitcast", "fpowi")


class WidenOddIntegers(Pass):
    name = "widen-odd-integers"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if isinstance(op, arith.ConstantOp | arith.SelectOp) or not op.operands:
                continue
            if (
                _is_odd(op.operands[-1].type)
                or _is_odd(op.operands[0].type)
                or (op.results and _is_odd(op.results[0].type))
            ):
                if op.name.startswith(("arith.", "math.")):
                    apply(_widen, op)
                elif isinstance(op, scf.ForOp) and _is_odd(op.operands[0].type):
                    raise error_at(op, f"cannot count a loop in {op.operands[0].type}")


def _is_odd(type: Attribute) -> bool:
    return isinstance(type, IntegerType) and stored_as(type) is not type


def _widen(builder: Builder, op: Operation) -> Sequence[SSAValue]:
    """The op on 64 bits, and then its result cut to size."""
    name, type = op.name.partition(".")[2], op.results[0].type
    if name in _REFUSED:
        raise error_at(op, f"cannot compile '{op.name}' on an integer of an odd width")
    is_signed = name in _SIGNED or (
        name == "cmpi" and INTEGER_PREDICATES[integer_property(op, "predicate")][0] == "s"
    )
    operands = [
        _in_64_bits(builder, value, is_signed) if isinstance(value.type, IntegerType) else value
        for value in op.operands
    ]
    if name in ("extsi", "extui", "trunci"):
        [result] = operands
    else:
        properties = {key: value for key, value in op.properties.items() if key == "predicate"}
        result = builder.op(op.name, operands, [i64 if _is_odd(type) else type], properties).results[0]
    if name == "ctlz":
        result = builder.pure("arith.subi", result, builder.constant(64 - bit_width(type), i64))
    if name == "cttz":
        result = builder.pure("arith.minui", result, builder.constant(bit_width(type), i64))
    if result.type == type:
        return [result]
    result = builder.pure("arith.andi", result, builder.constant((1 << bit_width(type)) - 1, i64))
    if (stored := stored_as(type)) != i64:
        result = builder.pure("arith.trunci", result, type=stored)
    return [retyped(builder, result, type)]


def _in_64_bits(builder: Builder, value: SSAValue, is_signed: bool) -> SSAValue:
    wide = retyped(builder, value, stored_as(value.type))
    if wide.type != i64:
        wide = builder.pure("arith.extui", wide, type=i64)
    if not is_signed:
        return wide
    spare = builder.constant(64 - bit_width(value.type), i64)
    return builder.pure("arith.shrsi", builder.pure("arith.shli", wide, spare), spare)
