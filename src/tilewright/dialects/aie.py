"""An array program for AMD's NPU, as IR. Addresses, sizes and strides count bytes.

    aie.array @matmul on "npu1" {
      aie.tile(0, 2) {
        aie.buffer "lhs0" at 1024 bytes 4096
        aie.lock 0 "lhs_free" = 2
        aie.descriptor 0 "lhs0" offset 0 sizes [4096] strides [1] acquire 0 release 1 next 1
        aie.channel "S2MM" 0 from 0
      }
      aie.flow from(0, 1) channel 0 to columns [0, 1] rows [2, 2] channel 0
      aie.sequence { ... }      // what the host does at each launch
      builtin.module { ... }    // the cores' code; each buffer is a memref.global
    }

The verifiers check the form. Whether a program fits the device is for `runtime.aie.limits` to say.
"""

from collections.abc import Sequence
from typing import Any, cast

from xdsl.dialects.builtin import (
    I64,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    MemRefType,
    ModuleOp,
    StringAttr,
    SymbolNameConstraint,
    i64,
)
from xdsl.ir import Attribute, BlockArgument, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import (
    HasAncestor,
    HasParent,
    IsolatedFromAbove,
    NoTerminator,
    SymbolOpInterface,
    SymbolTable,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.runtime.aie.device import DEVICES, FIRST_CORE_ROW
from tilewright.runtime.aie.program import entry_name

INTRINSICS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "acquire": (("i32", "i32"), ()),
    "release": (("i32", "i32"), ()),
    "bf.mac16.conf": (("vector<32xbf16>", "vector<32xbf16>", "vector<8xi64>", "i32"), ("vector<8xi64>",)),
    "I512.I512.ACC1024.acc32.mac.conf": (
        ("vector<64xi8>", "vector<16xi32>", "vector<16xi64>", "i32"),
        ("vector<16xi64>",),
    ),
    "set.I512.I256": (("vector<8xi32>", "i32"), ("vector<16xi32>",)),
    "vshuffle": (("vector<16xi32>", "vector<16xi32>", "i32"), ("vector<16xi32>",)),
    "ext.I256.I512": (("vector<16xi32>", "i32"), ("vector<8xi32>",)),
    "v16bf16.to.v16accfloat": (("vector<16xbf16>",), ("vector<8xi64>",)),
}
"""The operand and result types of each `llvm.aie2.*`, as in llvm-aie's `IntrinsicsAIE2.td`."""


def properties(**values: str | int | Sequence[int]) -> dict[str, Attribute]:
    """The properties of an op here, from plain values."""
    return {name: _attribute(value) for name, value in values.items()}


def _attribute(value: str | int | Sequence[int]) -> Attribute:
    if isinstance(value, str):
        return StringAttr(value)
    return IntegerAttr(value, i64) if isinstance(value, int) else DenseArrayBase.from_list(i64, value)


def values_of(op: Operation) -> dict[str, Any]:
    """The inverse of `properties`, with tuples for the lists."""
    return {name: _value(attribute) for name, attribute in op.properties.items()}


def _value(attribute: Attribute) -> object:
    if isinstance(attribute, DenseArrayBase):
        return tuple(attribute.get_values())
    return attribute.value.data if isinstance(attribute, IntegerAttr) else cast(StringAttr, attribute).data


def _verify_direction(direction: StringAttr) -> None:
    if direction.data not in ("S2MM", "MM2S"):
        raise VerifyException('a direction is "S2MM" or "MM2S"')


def _verify_pattern(sizes: DenseArrayBase, strides: DenseArrayBase) -> None:
    if not len(sizes) or len(sizes) != len(strides):
        raise VerifyException("sizes and strides need the same number of entries, and at least one")


@irdl_op_definition
class ArrayOp(IRDLOperation):
    name = "aie.array"

    sym_name = prop_def(SymbolNameConstraint())
    device = prop_def(StringAttr)
    body = region_def("single_block")

    traits = traits_def(IsolatedFromAbove(), NoTerminator(), SymbolOpInterface())
    assembly_format = "$sym_name `on` $device attr-dict-with-keyword $body"

    @property
    def code(self) -> ModuleOp:
        code = self.body.block.last_op
        assert isinstance(code, ModuleOp)
        return code

    def verify_(self) -> None:
        if not isinstance(self.body.block.last_op, ModuleOp):
            raise VerifyException("an array ends with the module of its code")
        if self.device.data not in DEVICES:
            raise VerifyException(f"the device must be {' or '.join(DEVICES)}")
        ops = list(self.body.block.ops)
        if len(ops) == 1:
            return  # Its work is not placed yet.
        if sum(isinstance(op, SequenceOp) for op in ops) != 1:
            raise VerifyException("an array has one aie.sequence")
        places = [(op.column.value.data, op.row.value.data) for op in ops if isinstance(op, TileOp)]
        entries = [entry_name(column, row) for column, row in places if row >= FIRST_CORE_ROW]
        if not entries:
            raise VerifyException("an array needs a core tile")
        for entry in entries:
            if SymbolTable.lookup_symbol(self.code, entry) is None:
                raise VerifyException(f"the array's code has no function @{entry}")


@irdl_op_definition
class TileOp(IRDLOperation):
    """A memory tile or a core tile. The core of the latter runs `@core_<column>_<row>`."""

    name = "aie.tile"

    column = prop_def(IntegerAttr[I64])
    row = prop_def(IntegerAttr[I64])
    body = region_def("single_block")

    traits = traits_def(HasParent(ArrayOp), NoTerminator())
    assembly_format = "`` `(` $column `,` $row `)` attr-dict-with-keyword $body"


@irdl_op_definition
class BufferOp(IRDLOperation):
    name = "aie.buffer"

    label = prop_def(StringAttr)
    address = prop_def(IntegerAttr[I64])
    size = prop_def(IntegerAttr[I64])

    traits = traits_def(HasParent(TileOp))
    assembly_format = "$label `at` $address `bytes` $size attr-dict"


@irdl_op_definition
class LockOp(IRDLOperation):
    """A counting semaphore."""

    name = "aie.lock"

    id = prop_def(IntegerAttr[I64])
    label = prop_def(StringAttr)
    initial = prop_def(IntegerAttr[I64])

    traits = traits_def(HasParent(TileOp))
    assembly_format = "$id $label `=` $initial attr-dict"


@irdl_op_definition
class DescriptorOp(IRDLOperation):
    """Takes 1 from a lock, moves bytes of a buffer, adds 1 to a lock, and goes on to the next descriptor."""

    name = "aie.descriptor"

    id = prop_def(IntegerAttr[I64])
    buffer = prop_def(StringAttr)
    offset = prop_def(IntegerAttr[I64])
    sizes = prop_def(DenseArrayBase[I64])
    strides = prop_def(DenseArrayBase[I64])
    acquire = prop_def(IntegerAttr[I64])
    release = prop_def(IntegerAttr[I64])
    next = prop_def(IntegerAttr[I64])

    traits = traits_def(HasParent(TileOp))
    assembly_format = (
        "$id $buffer `offset` $offset `sizes` $sizes `strides` $strides "
        "`acquire` $acquire `release` $release `next` $next attr-dict"
    )

    def verify_(self) -> None:
        _verify_pattern(self.sizes, self.strides)


@irdl_op_definition
class ChannelOp(IRDLOperation):
    """Starts a DMA channel at a descriptor. It follows their chain for ever."""

    name = "aie.channel"

    direction = prop_def(StringAttr)
    number = prop_def(IntegerAttr[I64])
    first = prop_def(IntegerAttr[I64])

    traits = traits_def(HasParent(TileOp))
    assembly_format = "$direction $number `from` $first attr-dict"

    def verify_(self) -> None:
        _verify_direction(self.direction)


@irdl_op_definition
class FlowOp(IRDLOperation):
    """A stream from an MM2S channel to the same S2MM channel of one or more tiles."""

    name = "aie.flow"

    column = prop_def(IntegerAttr[I64])
    row = prop_def(IntegerAttr[I64])
    channel = prop_def(IntegerAttr[I64])
    target_columns = prop_def(DenseArrayBase[I64])
    target_rows = prop_def(DenseArrayBase[I64])
    target_channel = prop_def(IntegerAttr[I64])

    traits = traits_def(HasParent(ArrayOp))
    assembly_format = (
        "`from` `` `(` $column `,` $row `)` `channel` $channel "
        "`to` `columns` $target_columns `rows` $target_rows `channel` $target_channel attr-dict"
    )

    def verify_(self) -> None:
        if not len(self.target_columns) or len(self.target_columns) != len(self.target_rows):
            raise VerifyException("a flow needs a row for each column, and at least one of them")


@irdl_op_definition
class SequenceOp(IRDLOperation):
    """The host's part: transfers and waits, in loops with constant bounds.

    Its arguments are the host's buffers. Their offsets are dynamic: a launch patches them into the transfers.
    """

    name = "aie.sequence"

    body = region_def("single_block")

    traits = traits_def(HasParent(ArrayOp), NoTerminator())
    assembly_format = "attr-dict-with-keyword $body"


@irdl_op_definition
class TransferOp(IRDLOperation):
    """Queues a task on a shim's channel, to run `runs` times, each `run_stride` further on.

    The channel's tasks take `descriptors` in turn. When all are in use, the host waits for the oldest.
    """

    name = "aie.transfer"

    buffer = operand_def(MemRefType)
    offset = operand_def(IndexType)
    direction = prop_def(StringAttr)
    channel = prop_def(IntegerAttr[I64])
    column = prop_def(IntegerAttr[I64])
    descriptors = prop_def(DenseArrayBase[I64])
    sizes = prop_def(DenseArrayBase[I64])
    strides = prop_def(DenseArrayBase[I64])
    runs = prop_def(IntegerAttr[I64])
    run_stride = prop_def(IntegerAttr[I64])

    traits = traits_def(HasAncestor(SequenceOp))
    assembly_format = (
        "$direction $channel `column` $column `descriptors` $descriptors $buffer `offset` $offset "
        "`sizes` $sizes `strides` $strides `runs` $runs `step` $run_stride attr-dict `:` type($buffer)"
    )

    def verify_(self) -> None:
        _verify_direction(self.direction)
        _verify_pattern(self.sizes, self.strides)
        if not len(self.descriptors):
            raise VerifyException("a transfer needs a descriptor")
        if not isinstance(self.buffer, BlockArgument):
            raise VerifyException("a transfer's buffer is an argument of the sequence")


@irdl_op_definition
class WaitOp(IRDLOperation):
    """Waits until every queued task has finished."""

    name = "aie.wait"

    traits = traits_def(HasAncestor(SequenceOp))
    assembly_format = "attr-dict"


@irdl_op_definition
class IntrinsicOp(IRDLOperation):
    """A call of `llvm.aie2.<intrinsic>`."""

    name = "aie.intrinsic"

    arguments = var_operand_def()
    intrinsic = prop_def(StringAttr)
    res = var_result_def()

    assembly_format = "$intrinsic `` `(` $arguments `)` attr-dict `:` functional-type($arguments, $res)"

    def verify_(self) -> None:
        name = self.intrinsic.data
        if name not in INTRINSICS:
            raise VerifyException(f"llvm.aie2.{name} is not a known intrinsic")
        operands, results = INTRINSICS[name]
        if (tuple(map(str, self.operand_types)), tuple(map(str, self.result_types))) != (operands, results):
            raise VerifyException(
                f"llvm.aie2.{name} has the type ({', '.join(operands)}) -> ({', '.join(results)})"
            )


OPS = [
    *(ArrayOp, TileOp, BufferOp, LockOp, DescriptorOp, ChannelOp, FlowOp),
    *(SequenceOp, TransferOp, WaitOp, IntrinsicOp),
]
