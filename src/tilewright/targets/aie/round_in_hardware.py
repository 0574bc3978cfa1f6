"""Narrow vectors of f32 to bf16 with the instruction that does so on the way out of an accumulator.

Before:  %r = arith.truncf %x : vector<16xf32> to vector<16xbf16>

After:   %r = aie.intrinsic "v16accfloat.to.v16bf16"(vector.bitcast %x)

It rounds as a control register says, which each core sets to nearest even when it starts.
"""

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, bf16, f32, i64

from tilewright.ir.builder import Builder, replace
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.types import vector_type
from tilewright.targets.aie.core_code import intrinsic


@dataclass(frozen=True)
class RoundInHardware(Pass):
    name = "aie-round-in-hardware"

    def run(self, module: ModuleOp) -> None:
        for op in ops_of(module, arith.TruncFOp):
            [wide], [narrow] = op.operands, op.result_types
            is_default = "roundingmode" not in op.properties
            if is_default and wide.type == vector_type(16, f32) and narrow == vector_type(16, bf16):
                builder = Builder.before(op)
                accumulator = builder.pure("vector.bitcast", wide, type=vector_type(8, i64))
                replace(op, intrinsic(builder, "v16accfloat.to.v16bf16", [accumulator], narrow))
