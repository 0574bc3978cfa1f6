"""Convert vectors between f32 and bf16, which is its upper half.

Before:  %r = arith.truncf %x : vector<16xf32> to vector<16xbf16>

After:   %b = arith.addi (bits of %x), (just under half a last place, plus the last bit)
         %r = aie.intrinsic "vshuffle"(%b, %b, the upper halves)

The vector unit cannot shift or compare through LLVM's own instructions, so shuffles move the bits.
Its instruction for narrowing rounds as a control register says, towards minus infinity after a reset,
and a program in mlir-aie's dialects has no way to set that register.
"""

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, bf16, f32, i32, i64
from xdsl.ir import Attribute, SSAValue

from tilewright.codegen.legalize.math.term import Term, operands_of
from tilewright.ir.builder import Builder, replace
from tilewright.ir.passes import Pass, walk
from tilewright.ir.types import vector_type
from tilewright.runtime.aie.intrinsics import SWAP_HALVES, UPPER_HALVES
from tilewright.targets.aie.core_code import intrinsic

REGISTER = vector_type(16, i32)
_WIDE, _NARROW = vector_type(16, f32), vector_type(16, bf16)
_SIGN, _INFINITY, _QUIET_NAN, _EXPONENT_UNIT = 0x8000_0000, 0x7F80_0000, 0x7FC0_0000, 0x0080_0000


def reinterpreted(builder: Builder, vector: SSAValue, type: Attribute) -> SSAValue:
    return vector if vector.type == type else builder.pure("vector.bitcast", vector, type=type)


def _shuffled(first: Term, second: Term, mode: int) -> Term:
    operands: list[SSAValue | int] = [first.bits().value, second.bits().value, mode]
    return Term(first.scope, intrinsic(first.scope.builder, "vshuffle", operands, REGISTER)[0])


def _narrowed(x: Term) -> SSAValue:
    """Narrows a float, rounding to the nearest even."""
    builder, bits = x.scope.builder, x.bits()
    rounded = bits + 0x7FFF + (_shuffled(bits, bits, SWAP_HALVES) & 1)
    sign_if_nan = _INFINITY - (bits & _SIGN - 1) & _SIGN
    # That bit in the lower half, negated, fills the upper half.
    rounded |= -_shuffled(sign_if_nan, sign_if_nan, SWAP_HALVES) & _QUIET_NAN
    twice = _shuffled(rounded, rounded, UPPER_HALVES).value
    [half] = intrinsic(builder, "ext.I256.I512", [twice, 0], vector_type(8, i32))
    return reinterpreted(builder, half, _NARROW)


def split(block: Sequence[Term]) -> list[SSAValue]:
    """32 floats, in two vectors, as four vectors of bf16: their upper halves, and three that add up to them.

    The three have the number's sign and are finite. An infinity or NaN shows only in the first of the
    four, so that it never meets a zero that stands for the low bits of another factor.
    """

    def pieces(x: Term) -> list[Term]:
        # `x - x` is 0, or a NaN, which has every bit of the exponent. Adding 0 sets a NaN's upper bit.
        found = [x + 0.0, (x.bits() - ((x - x).bits() & _EXPONENT_UNIT)).as_float()]
        for _ in range(2):
            found.append(found[-1] - (found[-1].bits() & 0xFFFF_0000).as_float())
        return found

    builder = block[0].scope.builder
    return [
        reinterpreted(builder, _shuffled(first, second, UPPER_HALVES).value, vector_type(32, bf16))
        for first, second in zip(*map(pieces, block))
    ]


class ConvertHalves(Pass):
    name = "aie-convert-halves"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if isinstance(op, arith.TruncFOp) and op.result_types[0] == _NARROW:
                replace(op, [_narrowed(*operands_of(op))])
            elif isinstance(op, arith.ExtFOp) and op.operands[0].type == _NARROW:
                builder = Builder.before(op)
                [sums] = intrinsic(builder, "v16bf16.to.v16accfloat", op.operands, vector_type(8, i64))
                replace(op, [reinterpreted(builder, sums, _WIDE)])
