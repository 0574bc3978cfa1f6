"""Whether two memrefs are known to share no memory."""

from xdsl.dialects import func
from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.memref import ViewOp
from xdsl.ir import Block, BlockArgument, OpResult, SSAValue

from tilewright.dialects.hal import SubspanOp
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.memrefs.descriptors import describe, root_of, spanning
from tilewright.ir.memrefs.layouts import storage_bytes, strided_layout, type_of
from tilewright.ir.types import static_shape

NOALIAS = "llvm.noalias"

_FRESH = ("memref.alloc", "memref.alloca", "tw.workspace")


def are_disjoint(first: SSAValue, second: SSAValue) -> bool:
    if not (isinstance(first.type, MemRefType) and isinstance(second.type, MemRefType)):
        return False
    one, other = _storage(first), _storage(second)
    if one is not other:
        return _are_separate(one, other) or _are_separate(other, one)
    if (left := _byte_range(first)) is None or (right := _byte_range(second)) is None:
        return False
    return (right[0] - left[1]).bounds()[0] >= 0 or (left[0] - right[1]).bounds()[0] >= 0


def _storage(memref: SSAValue) -> SSAValue:
    """The root, also through `memref.view`."""
    root = root_of(memref)
    return (
        _storage(root.op.operands[0]) if isinstance(root, OpResult) and isinstance(root.op, ViewOp) else root
    )


def _is_argument(value: SSAValue) -> bool:
    return (
        isinstance(value, BlockArgument)
        and isinstance(function := value.block.parent_op(), func.FuncOp)
        and value.block is function.body.first_block
    )


def _are_separate(one: SSAValue, other: SSAValue) -> bool:
    """Whether `one` is storage that `other` cannot name. The result of a call or a loop could be anything."""
    kind = other.op.name if isinstance(other, OpResult) else None
    if not (_is_argument(other) or kind in (*_FRESH, "memref.get_global", SubspanOp.name)):
        return False
    if isinstance(one, BlockArgument):
        function = one.block.parent_op()
        attributes = function.arg_attrs if _is_argument(one) and isinstance(function, func.FuncOp) else None
        return attributes is not None and NOALIAS in attributes.data[one.index].data
    assert isinstance(one, OpResult)
    if isinstance(one.op, SubspanOp):
        # One buffer may back two bindings, but nothing writes the bytes of a read-only one.
        return (
            isinstance(written := other.owner, SubspanOp)
            and written.read_only is None
            and one.op.read_only is not None
            and one.op.binding.value != written.binding.value
        )
    if one.op.name == kind == "memref.get_global":
        assert isinstance(other, OpResult)
        return one.op.properties["name"] != other.op.properties["name"]
    return one.op.name in _FRESH


def _byte_range(memref: SSAValue) -> tuple[Index, Index] | None:
    """Returns where a view of a static root starts and ends in its storage."""
    root = root_of(memref)
    layout, shape = strided_layout(type_of(root)), static_shape(root.type)
    if layout is None or shape is None or layout[1] is None or None in layout[0]:
        return None
    whole = spanning(root, Index(layout[1]), [*map(Index, shape)], [Index(step or 0) for step in layout[0]])
    view = describe(Builder(Block()), memref, lambda *_: whole)
    if any(stride.bounds()[0] < 0 for stride in view.strides):
        return None
    shift = Index(0)
    if root is not _storage(root):
        assert isinstance(root, OpResult)
        if root.op.operands[0] is not _storage(root):
            return None
        shift = Index.of(root.op.operands[1])
    size, end = storage_bytes(memref.type), spanning(root, view.offset, view.sizes, view.strides).extent
    return shift + view.offset * size, shift + end * size
