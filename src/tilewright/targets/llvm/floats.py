"""Float ops for which LLVM's own x86 code is slow or calls a library."""

import math
import struct

from tilewright.targets.llvm.function import Function
from tilewright.targets.llvm.values import Value


def extremum(function: Function, left: Value, right: Value, largest: bool) -> Value:
    """`maximumf` or `minimumf`: a NaN on either side wins, and -0 is less than +0."""
    type = left.type
    if not function.instructions.is_x86:
        return function.intrinsic("maximum" if largest else "minimum", type, left, right)
    order = "gt" if largest else "lt"
    for value, bound in ((left, right), (right, left)):
        if _wins_ties(bound, largest):
            return function.select(function.compare(f"fcmp u{order}", value, bound), value, bound)

    if function.instructions.has("avx512dq") and type.lanes * type.bits == 512:
        # vrangeps orders the zeros. Its control word asks for the sign of whichever operand is chosen.
        name = f"x86.avx512.mask.range.{'ps' if type.bits == 32 else 'pd'}.512"
        chosen = function.intrinsic(
            name, type, left, right, f"i32 {4 + largest}", left, f"i{type.lanes} -1", "i32 4"
        )
    else:
        # The two orders disagree only on a pair of zeros, which their sign bits then settle.
        one, other = (
            function.cast(
                "bitcast", function.select(function.compare(f"fcmp o{order}", a, b), a, b), type.integer()
            )
            for a, b in ((left, right), (right, left))
        )
        chosen = function.cast("bitcast", function.binary("and" if largest else "or", one, other), type)
    return function.select(function.compare("fcmp uno", left, right), type.constant(math.nan), chosen)


def _wins_ties(value: Value, largest: bool) -> bool:
    """Whether this is a constant that is the right result against anything equal to it."""
    literal = value.name.removesuffix(")").rpartition(" ")[2]
    if not literal.startswith("0x") or value.name.startswith("<"):
        return False
    (number,) = struct.unpack(">d", bytes.fromhex(literal[2:]))
    return not math.isnan(number) and (number != 0 or (math.copysign(1, number) > 0) == largest)


def to_whole(function: Function, value: Value, name: str) -> Value:
    """`floor`, `ceil`, `trunc` or `roundeven`."""
    type = value.type
    if not function.instructions.is_x86 or function.instructions.has("sse4.1"):
        return function.intrinsic(name, type, value)
    # From this magnitude on every float is whole, so adding it rounds a smaller one to nearest even.
    whole = type.constant(2.0 ** (23 if type.bits == 32 else 52))
    magnitude = function.intrinsic("fabs", type, value)
    result = function.binary("fsub", function.binary("fadd", magnitude, whole), whole)
    if name != "roundeven":
        goal = magnitude if name == "trunc" else value
        result = function.intrinsic("copysign", type, result, goal)
        predicate, step = ("fcmp olt", "fadd") if name == "ceil" else ("fcmp ogt", "fsub")
        corrected = function.binary(step, result, type.constant(1))
        result = function.select(function.compare(predicate, result, goal), corrected, result)
    result = function.intrinsic("copysign", type, result, value)
    return function.select(function.compare("fcmp olt", magnitude, whole), result, value)
