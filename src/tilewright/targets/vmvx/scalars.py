"""The instructions for an `arith` or `math` op. Most have one of the same name; the rest take a few."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation

from tilewright.ir.builder import FLOAT_PREDICATES, INTEGER_PREDICATES
from tilewright.runtime.vm.arithmetic import ROUNDING_MODES, operation
from tilewright.runtime.vm.bytecode import REF, Block
from tilewright.targets.vmvx.writer import Writer, register_type


def arithmetic(writer: Writer, op: Operation) -> Sequence[int] | None:
    if not op.name.startswith(("arith.", "math.")):
        return None
    name, operands = op.name.partition(".")[2], writer.of(op.operands)
    type, source = register_type(op.results[0].type), writer.types[operands[0]]
    match name:
        case "select" if type == REF:
            sides = [Block((), (), [side]) for side in operands[1:]]
            return writer.emit("if", [type], operands[:1], blocks=sides)
        case "sincos":
            return [writer.value(part, type, *operands) for part in ("sin", "cos")]
        case "mulsi_extended" | "mului_extended":
            return [writer.value(part, type, *operands) for part in ("muli", f"mulh{name[3]}i")]
        case "addui_extended":
            total = writer.value("addi", type, *operands)
            return [total, writer.value("cmpi.ult", "i1", total, operands[0])]
        case "subui_extended":
            return [writer.value("subi", type, *operands), writer.value("cmpi.ult", "i1", *operands)]
        case "scaling_extf" | "scaling_truncf":
            value, scale = writer.value("extf", "f64", operands[0]), _power_of_two(writer, operands[1])
            scaled = writer.value("mulf" if name == "scaling_extf" else "divf", "f64", value, scale)
            return [writer.value("truncf", type, scaled)]
        case "cmpi" | "cmpf":
            name += "." + _choice(op, "predicate", INTEGER_PREDICATES if name == "cmpi" else FLOAT_PREDICATES)
        case "truncf" | "convertf":
            mode = _choice(op, "roundingmode", ROUNDING_MODES)
            name = "truncf" if mode == ROUNDING_MODES[0] else f"truncf.{mode}"
    if operation(name, (source, *(writer.types[register] for register in operands[1:])), type) is None:
        return None
    return [writer.value(name, type, *operands)]


def _choice(op: Operation, property: str, names: Sequence[str]) -> str:
    attribute = op.get_attr_or_prop(property)
    return names[attribute.value.data if isinstance(attribute, IntegerAttr) else 0]


def _power_of_two(writer: Writer, scale: int) -> int:
    """A scale as an f64. Of any float but an f8E8M0FNU, only the exponent counts."""
    if writer.types[scale] != "f8E8M0FNU":
        bits = writer.value("bitcast", "i32", writer.value("truncf", "f32", scale))
        exponent = writer.value("shrui", "i32", bits, writer.value("constant", "i32", immediates=[23]))
        scale = writer.value("bitcast", "f8E8M0FNU", writer.value("trunci", "i8", exponent))
    return writer.value("extf", "f64", scale)
