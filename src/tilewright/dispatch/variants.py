"""Give a product whose rows are counted at run time a dispatch for each range of rows, and pick by the count.

Before:  hal.dispatch @d constants(%m)        After:  scf.if %m <= 2 {
                                                        hal.dispatch @d.rows_2 constants(%m)
                                                      } else {
                                                        hal.dispatch @d constants(%m)
                                                      }

A variant is a copy whose product has the attribute `tw.rows`, the number that the strategy is to plan for. It
is correct for any number, and takes the same bindings, so all variants share one packing of the weights.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from tilewright.cost.estimates import footprint, panel_width
from tilewright.cost.register_tile import oriented
from tilewright.cost.sizes import ROWS, known_volume
from tilewright.dialects import hal
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, erase, integer_attribute
from tilewright.ir.indexing.index import Index, Leaf, product
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.passes import Pass, decline, ops_of
from tilewright.ir.program import dispatch_functions
from tilewright.machine import Machine

_SUFFIX = ".rows_"


class _Range(NamedTuple):
    most: int
    typical: int


_IN_PLACE = (_Range(2, 2), _Range(11, 8))
"""For an operand that each call would pack, which so few rows do not repay."""
_STREAMED = (_Range(10, 8), _Range(48, 20))
"""For packed weights that come from memory: with few rows, they must be fetched further ahead."""


@dataclass(frozen=True)
class AddSizeVariants(Pass):
    name = "add-size-variants"

    machine: Machine

    def run(self, module: ModuleOp) -> None:
        calls: dict[str, list[hal.DispatchOp]] = defaultdict(list)
        for call in ops_of(module, hal.DispatchOp):
            calls[call.function.root_reference.data].append(call)
        exports = {op.function.root_reference.data: op for op in module.ops if isinstance(op, hal.ExportOp)}
        varied = {original_name(name) for name in exports if _SUFFIX in name}
        for function in dispatch_functions(module):
            name = function.sym_name.data
            reductions = [op for op in ops_of(function, GenericOp) if any(op.reductions)]
            if original_name(name) in varied or len(reductions) != 1 or not reductions[0].res:
                continue
            if (found := oriented(reductions[0])) is None or (rows := _rows(found)) is None:
                continue
            if not (ranges := self._ranges(found)):
                decline(reductions[0], "one schedule serves any number of rows")
                continue
            variants = [(each.most, _add_copy(function, exports[name], each)) for each in ranges]
            for call in calls[name]:
                pushed: dict[Leaf, Index] = {
                    load.result: Index.of(call.constants[load.ordinal.value.data])
                    for load in ops_of(function, hal.ConstantLoadOp)
                    if load.result in set(rows.leaves())
                }
                builder = Builder.before(call)
                _choose(builder, call, builder.arithmetic(rows.substitute(pushed)), variants)
                erase(call)

    def _ranges(self, found: Contraction) -> Sequence[_Range]:
        if found.is_windowed or found.batch:
            return ()
        is_packed = panel_width(found.rhs.access) is not None
        if is_packed and footprint(found.rhs.access) <= self.machine.l2_bytes:
            return ()
        fewest = known_volume(found.nest.static_extents()[loop] for loop in found.m)
        return [each for each in (_STREAMED if is_packed else _IN_PLACE) if each.most >= fewest]


def original_name(dispatch: str) -> str:
    """What a dispatch and its variants are all called in a profile."""
    return dispatch.partition(_SUFFIX)[0]


def _rows(found: Contraction) -> Index | None:
    """In terms of push constants, unless it is static."""
    scratch = Builder(Block())
    extents = found.nest.extents(scratch)
    rows = product(extents[loop] for loop in found.m)
    for op in reversed(list(scratch.block.ops)):
        erase(op)
    is_pushed = all(
        isinstance(leaf, SSAValue) and isinstance(leaf.owner, hal.ConstantLoadOp) for leaf in rows.leaves()
    )
    return rows if is_pushed and rows.static is None else None


def _add_copy(function: FuncOp, export: hal.ExportOp, rows: _Range) -> SymbolRefAttr:
    name = f"{function.sym_name.data}{_SUFFIX}{rows.most}"
    builder = Builder.after(function)
    builder.insert(export.clone()).function = SymbolRefAttr(name)
    copy = builder.insert(function.clone())
    copy.sym_name = StringAttr(name)
    [op] = [op for op in ops_of(copy, GenericOp) if any(op.reductions)]
    op.attributes[ROWS] = integer_attribute(rows.typical)
    return SymbolRefAttr(name)


def _choose(
    builder: Builder, call: hal.DispatchOp, rows: SSAValue, variants: Sequence[tuple[int, SymbolRefAttr]]
) -> list[SSAValue]:
    def dispatch(inner: Builder, function: SymbolRefAttr) -> list[SSAValue]:
        inner.insert(call.clone()).function = function
        return []

    if not variants:
        return dispatch(builder, call.function)
    (most, function), *others = variants
    builder.branch(
        builder.compare("sle", rows, builder.constant(most)),
        lambda inner: dispatch(inner, function),
        lambda inner: _choose(inner, call, rows, others),
    )
    return []
