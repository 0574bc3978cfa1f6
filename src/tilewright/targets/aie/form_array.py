"""Turn distributed work into an array program.

Before:  aie.array {                           After:  aie.array {
           func.func @work {                             aie.tile(0, 1) { buffers, locks, descriptors }
             loops, copies between memory                aie.tile(0, 2) { ... }
             spaces, and linalg.generics                 aie.flow ...
           }                                             aie.sequence { loops of aie.transfer }
         }                                               builtin.module { @program, @core_0_2, ... }
                                                       }

Copies become DMAs, the loop over cores becomes their placement, and the other loops are kept
twice: by the host, which feeds the streams, and by the cores, which drain them.
Assumes that layouts are normalized.
"""

from xdsl.dialects.builtin import ModuleOp, StridedLayoutAttr
from xdsl.ir import Block, Region

from tilewright.dialects import aie
from tilewright.ir.builder import Builder, erase
from tilewright.ir.passes import Pass
from tilewright.ir.types import element_type, memref_type, shape_of
from tilewright.runtime.aie.device import DEVICES
from tilewright.runtime.aie.program import Flow, Tile
from tilewright.targets.aie.arrays import unformed_arrays
from tilewright.targets.aie.core_code import build_code
from tilewright.targets.aie.placement import place
from tilewright.targets.aie.routes import Work
from tilewright.targets.aie.sequence import build_sequence
from tilewright.targets.aie.work import work_function


class FormArray(Pass):
    name = "aie-form-array"

    def run(self, module: ModuleOp) -> None:
        for array in unformed_arrays(module):
            _form(array)


def _form(array: aie.ArrayOp) -> None:
    device, work, old = DEVICES[array.device.data], Work.of(array), array.code
    placement = place(work, device)
    builder = Builder(array.body.block, old, array.location)
    for tile in placement.tiles:
        _tile(builder, tile)
    for flow in placement.flows:
        _flow(builder, flow)
    at_any_offset = StridedLayoutAttr([1], None)
    types = work_function(array).function_type.inputs
    block = Block(
        arg_types=[memref_type(shape_of(type), element_type(type), at_any_offset) for type in types]
    )
    builder.op(aie.SequenceOp.name, regions=[Region(block)])
    build_sequence(Builder(block, None, array.location), work, device)
    builder.insert(build_code(work, placement, device))
    erase(old)


def _tile(builder: Builder, tile: Tile) -> None:
    inner = Builder(Block(), None, builder.location)
    builder.op(
        aie.TileOp.name, [], [], aie.properties(column=tile.column, row=tile.row), [Region(inner.block)]
    )
    for name, address, size in tile.buffers:
        inner.op(aie.BufferOp.name, [], [], aie.properties(label=name, address=address, size=size))
    for id, name, initial in tile.locks:
        inner.op(aie.LockOp.name, [], [], aie.properties(id=id, label=name, initial=initial))
    for descriptor in tile.descriptors:
        fields = descriptor._asdict()
        pattern = fields.pop("pattern")._asdict()
        inner.op(aie.DescriptorOp.name, [], [], aie.properties(**fields, **pattern))
    for channel in tile.channels:
        inner.op(aie.ChannelOp.name, [], [], aie.properties(**channel._asdict()))


def _flow(builder: Builder, flow: Flow) -> None:
    properties = aie.properties(
        column=flow.source.column,
        row=flow.source.row,
        channel=flow.source.channel,
        target_columns=[target.column for target in flow.targets],
        target_rows=[target.row for target in flow.targets],
        target_channel=flow.targets[0].channel,
    )
    builder.op(aie.FlowOp.name, [], [], properties)
