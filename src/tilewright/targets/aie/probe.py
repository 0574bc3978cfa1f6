"""Asks the cycle model about tile sizes, by compiling one register tile of the real kernel."""

from functools import cache, partial

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType, ModuleOp, UnitAttr
from xdsl.ir import Block, Region

from tilewright.ir.builder import Builder
from tilewright.ir.linalg import nest
from tilewright.ir.linalg.nest import Access
from tilewright.ir.memrefs.aliasing import NOALIAS
from tilewright.ir.passes import run_passes
from tilewright.ir.types import element_type, memref_type
from tilewright.targets.aie.lower_cores import vectorizing_passes
from tilewright.targets.aie.model.cycles import CoreModel
from tilewright.targets.aie.multipliers import multiplier_of
from tilewright.targets.aie.plan import KernelCycles
from tilewright.targets.aie.product import Product
from tilewright.targets.aie.work import Loops


def kernel_cycles(product: Product) -> KernelCycles:
    multiplier = multiplier_of(product.contraction)
    modelled = cache(partial(_modelled, product))

    def cycles(m: int, k: int, n: int) -> float:
        rows, columns = m // multiplier.rows, n // multiplier.columns
        down, across = multiplier.register_tile(rows, columns)
        depth = k // multiplier.depth
        if multiplier.splits:  # Its long steps are slow to model, and from the fourth on they are alike.
            first, further = modelled(down, 4, across), modelled(down, 5, across) - modelled(down, 4, across)
            return rows // down * (columns // across) * (first + (depth - 4) * further)
        return rows // down * (columns // across) * modelled(down, depth, across)

    return cycles


def _modelled(product: Product, rows: int, depth: int, columns: int) -> int:
    """The cycles for a tile of so many blocks."""
    multiplier, loops = multiplier_of(product.contraction), Loops.at_end_of(4, 6)
    extents = [rows, columns, multiplier.rows, multiplier.columns, depth, multiplier.depth]
    operands = [
        (product.contraction.lhs.access, [loops.row_block, loops.depth_block, loops.row, loops.depth]),
        (product.contraction.rhs.access, [loops.column_block, loops.depth_block, loops.depth, loops.column]),
        (product.contraction.output, [loops.row_block, loops.column_block, loops.row, loops.column]),
    ]
    types = [memref_type([extents[loop] for loop in own], element_type(a.value.type)) for a, own in operands]
    builder = Builder(Block(arg_types=types))
    lhs, rhs, sums = (
        Access(value, nest.loop_indices(own)) for value, (_, own) in zip(builder.block.args, operands)
    )
    reductions = [loop >= loops.depth_block for loop in range(len(loops))]
    nest.generic(
        builder, [lhs, rhs], [sums], reductions, lambda b, elements: [product.multiply_add(b, *elements)]
    )
    builder.op("func.return")
    function = func.FuncOp("probe", FunctionType.from_lists(types, []), Region(builder.block))
    function.arg_attrs = ArrayAttr([DictionaryAttr({NOALIAS: UnitAttr()})] * len(types))
    run_passes(vectorizing_passes(), ModuleOp([function]))
    return CoreModel().block(builder.block).cycles
