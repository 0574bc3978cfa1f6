"""The passes that take a core's linalg ops to what is translated to LLVM IR."""

from tilewright.codegen import legalize
from tilewright.codegen.addressing.flatten_memrefs import FlattenMemrefs
from tilewright.codegen.legalize.widen_narrow_floats import WidenNarrowFloats
from tilewright.codegen.lowering.lower_affine import LowerAffine
from tilewright.codegen.lowering.to_loops import LinalgToLoops
from tilewright.codegen.vectorize import Vectorize
from tilewright.ir.folding.simplify import Simplify
from tilewright.ir.passes import Pass
from tilewright.machine import Machine
from tilewright.targets.aie.expand_scalars import ExpandScalars
from tilewright.targets.aie.halves import ConvertHalves
from tilewright.targets.aie.matrix_kernel import UseMatrixInstructions
from tilewright.targets.aie.model import costs
from tilewright.targets.aie.schedule_cores import ScheduleCores

_CORE = Machine(
    vector_bytes=costs.VECTOR_BYTES,
    vector_registers=costs.VECTOR_REGISTERS,
    has_fma=False,
    has_mask_registers=False,
    converts_f16=False,
    dots=frozenset(),
    l1_bytes=0,
    l1_ways=0,
    l2_bytes=0,
    threads=1,
)


def vectorizing_passes() -> list[Pass]:
    return [UseMatrixInstructions(), WidenNarrowFloats(), ScheduleCores(), Vectorize(), LinalgToLoops()]


def core_passes() -> list[Pass]:
    return [
        *vectorizing_passes(),
        # Before legalization, which would convert with shifts.
        ConvertHalves(),
        Simplify(),
        *legalize.passes(_CORE),
        ExpandScalars(),
        FlattenMemrefs(),
        LowerAffine(),
        Simplify(),
    ]
