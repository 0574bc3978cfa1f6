"""Compute and check sizes before any work starts.

Before:  %p = linalg.generic ...             After:  %n = tensor.dim %a, %c0
         %n = tensor.dim %a, %c0                     cf.assert (%n == %m)
         cf.assert (%n == %m)                        %p = linalg.generic ...

Arguments that do not fit are then refused at once, and the size of the workspace is known before
it is first needed. Only what depends on the arguments alone moves, and never past an effect.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tilewright.ir.effects import is_pure, is_removable
from tilewright.ir.passes import Pass
from tilewright.ir.program import host_functions
from tilewright.ir.types import SHAPED


class HoistSizes(Pass):
    name = "hoist-sizes"

    def run(self, module: ModuleOp) -> None:
        for function in host_functions(module):
            block = function.body.block
            early: set[SSAValue] = set(block.args)
            work = None
            for op in list(block.ops):
                is_scalar = (
                    is_pure(op)
                    and op.name != "tensor.extract"
                    and not any(isinstance(t, SHAPED) for t in op.result_types)
                )
                if (is_scalar or op.name == "cf.assert") and early.issuperset(op.operands):
                    early.update(op.results)
                    if work is not None:
                        op.detach()
                        block.insert_op_before(op, work)
                elif op.name == "cf.assert" or is_removable(op):
                    work = work or op
                else:
                    break
