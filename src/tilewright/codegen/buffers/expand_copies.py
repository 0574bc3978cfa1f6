"""Turn each `memref.copy` that is not one run of bytes into a `linalg.generic`, for the vectorizer to handle.

Before:  memref.copy %column, %row : memref<8xf32, strided<[16]>> to memref<8xf32>

After:   linalg.generic ... ins(%column) outs(%row) { ^bb0(%x: f32, %y: f32): linalg.yield %x }

Every `memref.copy` that remains is between contiguous memrefs.
"""

from xdsl.dialects.builtin import MemRefType, ModuleOp, NoneAttr
from xdsl.ir import Attribute

from tilewright.ir.builder import Builder, erase
from tilewright.ir.linalg import nest
from tilewright.ir.memrefs.layouts import strided_layout
from tilewright.ir.passes import Pass, walk
from tilewright.ir.types import memref_type, shape_of, static_layout


class ExpandStridedCopies(Pass):
    name = "expand-strided-copies"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if op.name == "memref.copy" and not all(map(_is_contiguous, op.operand_types)):
                nest.copy(Builder.before(op), *op.operands)
                erase(op)


def _is_contiguous(type: Attribute) -> bool:
    if not isinstance(type, MemRefType) or isinstance(type.layout, NoneAttr):
        return True
    shape = shape_of(type)
    layout, dense = strided_layout(type), static_layout(memref_type(shape, type.element_type))
    if layout is None or dense is None:
        return False
    return all(
        size == 1 or (stride is not None and stride == expected)
        for size, stride, expected in zip(shape, layout[0], dense[0])
    )
