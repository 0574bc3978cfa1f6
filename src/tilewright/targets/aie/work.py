"""The form in which a product enters the array: one function, and the decisions about it.

    func.func @work(%a, %b, %bias, %c) {
      %sums = memref.alloc()
      linalg.generic outs(%sums)                     // zero
      linalg.generic ins(%lhs, %rhs) outs(%sums)     // multiply and add
      linalg.generic ins(%sums, %extra) outs(%result)
    }

The operands are strided views with one dimension for each loop that walks them, so a window or a
transposition is only a matter of strides. Each tiled axis is two loops: over blocks, and within the
block that the multiplier takes. `Loops` names them. The contraction has all the loops, and the
other two ops have the parallel ones.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import NamedTuple, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr, i64

from tilewright.dialects.aie import ArrayOp
from tilewright.dialects.linalg import GenericOp

_ATTRIBUTE = "aie.mapping"

MEMORY_TILE, CORE = IntegerAttr(1, i64), IntegerAttr(2, i64)
"""Memory spaces."""


class Loops(NamedTuple):
    """The order is: outer parallel loops, the first four here, outer reductions, the last two here."""

    row_block: int
    column_block: int
    row: int
    column: int
    depth_block: int
    depth: int

    @staticmethod
    def at_end_of(parallel: int, rank: int) -> Loops:
        return Loops(parallel - 4, parallel - 3, parallel - 2, parallel - 1, rank - 2, rank - 1)

    @staticmethod
    def of(contraction: GenericOp) -> Loops:
        return Loops.at_end_of(contraction.reductions.count(False), len(contraction.reductions))


@dataclass(frozen=True)
class Mapping:
    rows: int
    columns: int
    row_loop: int
    column_loop: int
    """The loops that are spread over the rows and the columns of cores."""
    shims: int
    m: int
    k: int
    n: int
    """One core's tile."""
    result_buffers: int
    idle_cycles: int
    """How long the model expects a core to wait for data in each step."""

    @staticmethod
    def of(array: ArrayOp) -> Mapping:
        entries = cast(DictionaryAttr, array.attributes[_ATTRIBUTE]).data
        return Mapping(**{name: cast(IntegerAttr, entry).value.data for name, entry in entries.items()})

    def attach(self, array: ArrayOp) -> None:
        entries = {name: IntegerAttr(number, i64) for name, number in asdict(self).items()}
        array.attributes[_ATTRIBUTE] = DictionaryAttr(entries)


def work_function(array: ArrayOp) -> func.FuncOp:
    return cast(func.FuncOp, array.code.body.block.first_op)
