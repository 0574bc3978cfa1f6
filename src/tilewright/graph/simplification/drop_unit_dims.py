"""Drop the loops that run once and the dimensions of size 1.

Before:  linalg.generic ins(%x : tensor<1x8x1xf32>) outs(tensor<1x8x4xf32>)  // (b, i, j) -> (b, i, 0)
After:   linalg.generic ins(reshape %x : tensor<8xf32>) outs(tensor<8x4xf32>)  // (i, j) -> (i)

The reshapes between neighbouring ops then cancel, and later passes see only loops that matter.
Slices lose the dimensions that are 1 in the whole tensor, for the same reason.
"""

from xdsl.dialects import tensor
from xdsl.ir import SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.graph.rewriting import replace_results, split_loops
from tilewright.ir.builder import Builder, replace
from tilewright.ir.linalg.generics import GenericPattern
from tilewright.ir.linalg.nest import Nest
from tilewright.ir.shaped import Slice, extract_slice, insert_slice, reshape, sizes_of
from tilewright.ir.types import shape_of


class DropUnitDims(GenericPattern):
    name = "drop-unit-dims"
    roots = (GenericOp, tensor.ExtractSliceOp, tensor.InsertSliceOp)

    def rewrite(self, op: GenericOp | tensor.ExtractSliceOp | tensor.InsertSliceOp) -> None:
        if isinstance(op, GenericOp):
            drop_unit_loops(op)
        else:
            _drop_from_slice(op)


def drop_unit_loops(op: GenericOp) -> None:
    nest, builder = Nest.of(op), Builder.before(op)
    extents = nest.extents(builder)
    has_units = 1 in extents or any(1 in shape_of(value.type) for value in op.operands)
    # An output such as `(i, j) -> (i, 0)` is fine once its unit dimension is gone; `i + j` is left alone.
    plain_outputs = all(
        index.only_loop is not None or index.static is not None for o in nest.outputs for index in o.indices
    )
    if has_units and 0 not in extents and plain_outputs:
        replace_results(
            builder, op, split_loops(op, [[] if extent == 1 else [extent] for extent in extents]).res
        )


def _drop_from_slice(op: tensor.ExtractSliceOp | tensor.InsertSliceOp) -> None:
    whole = op.source if isinstance(op, tensor.ExtractSliceOp) else op.dest
    slice, builder = Slice.of(op), Builder.before(op)
    kept = [n for n, size in enumerate(shape_of(whole.type)) if size != 1 or slice.sizes[n] != 1]
    if len(kept) == len(slice.sizes):
        return

    def squeezed(value: SSAValue) -> SSAValue:
        sizes = sizes_of(builder, value)
        return reshape(builder, value, [sizes[dimension] for dimension in kept])

    if isinstance(op, tensor.ExtractSliceOp):
        result = extract_slice(builder, squeezed(op.source), slice.select(kept))
    else:
        source = reshape(builder, op.source, slice.select(kept).sizes)
        result = insert_slice(builder, source, squeezed(op.dest), slice.select(kept))
    replace(op, [reshape(builder, result, sizes_of(builder, op.result), op.result.type)])
