"""The plain path: a generic that no strategy claimed becomes scalar loops.

Before:  linalg.generic ins(%x) outs(%y) { ... }

After:   scf.for %i ... {
           %a = memref.load %x[%i]
           %b = memref.load %y[0]
           ...
           memref.store %r, %y[0]
         }

Every iteration goes through memory in the op's own order, which is right for any indexing maps
and for operands that overlap.
"""

from xdsl.dialects.builtin import MemRefType, ModuleOp

from tilewright.codegen.tiling.tile import sequential_loops
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, erase
from tilewright.ir.linalg.nest import Nest
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.types import element_type


class LinalgToLoops(Pass):
    name = "convert-linalg-to-loops"

    def run(self, module: ModuleOp) -> None:
        for op in ops_of(module, GenericOp):
            if not op.res:
                _lower(op)


def _lower(op: GenericOp) -> None:
    nest, outer = Nest.of(op), Builder.before(op)
    builder, loops = sequential_loops(outer, nest.extents(outer))
    places = [[access.value, *map(builder.index, access.at(loops).indices)] for access in nest.accesses]
    elements = [
        builder.op("memref.load", place, [element_type(place[0].type)]).results[0]
        if nest.is_read(position) and isinstance(place[0].type, MemRefType)
        else place[0]
        for position, place in enumerate(places)
    ]
    for value, place in zip(nest.inline(builder, elements, loops), places[len(nest.inputs) :]):
        builder.op("memref.store", [value, *place])
    erase(op)
