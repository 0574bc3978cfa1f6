"""Resolve the ops that ask for a memref's descriptor into index arithmetic.

Before:  %tile = memref.subview %a[%i, %j] [64, 64] [1, 1] : memref<384x128xf32> to ...
         %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %tile

After:   %base, ... = memref.extract_strided_metadata %a
         %offset = affine.apply affine_map<()[s0, s1] -> (s0 * 128 + s1)>()[%i, %j]
         // and the constants 64, 64, 128, 1

`vmvx.get_buffer_descriptor` resolves by the same walk; only its base differs. On an allocation, a global, a
`memref.view` or a binding the op goes altogether. On any other root it has to stay, which is an error unless
`allow_unresolved` is set.
"""

from dataclasses import dataclass, replace

from xdsl.dialects.builtin import IndexType, ModuleOp
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from tilewright.dialects.hal import SubspanOp
from tilewright.ir.builder import Builder, erase
from tilewright.ir.indexing.index import Index
from tilewright.ir.memrefs.descriptors import (
    METADATA,
    STATE_THEIR_SIZES,
    Descriptor,
    binding_offset,
    describe,
    describe_root,
    is_row_major,
    layout_of,
    root_of,
    spanning,
    stated_descriptor,
)
from tilewright.ir.memrefs.layouts import strided_layout, type_of
from tilewright.ir.memrefs.scopes import erase_unused, scoped_ops
from tilewright.ir.passes import Pass, error_at, walk
from tilewright.ir.shaped import reinterpret
from tilewright.ir.types import INDEX, element_type, shape_of

BUFFER_DESCRIPTOR = "vmvx.get_buffer_descriptor"


@dataclass(frozen=True)
class ResolveBufferDescriptors(Pass):
    name = "resolve-buffer-descriptors"

    allow_unresolved: bool = False

    def run(self, module: ModuleOp) -> None:
        sources = []
        for builder, op in scoped_ops(module):
            if op.name in (METADATA, BUFFER_DESCRIPTOR) and _has_strides(op.operands[0]):
                sources += [op.operands[0], *_resolve(builder, op)]
        erase_unused(sources)
        if self.allow_unresolved:
            return
        for op in walk(module):
            if op.name in (METADATA, BUFFER_DESCRIPTOR):
                source = op.operands[0]
                origin = f"the result of {source.op.name}" if isinstance(source, OpResult) else "an argument"
                raise error_at(
                    op,
                    f"unable to resolve the strided buffer descriptor of {origin}, a {source.type}; "
                    "allow-unresolved leaves it to run time",
                )


def _has_strides(memref: SSAValue) -> bool:
    return strided_layout(type_of(root_of(memref))) is not None


def _resolve(builder: Builder, op: Operation) -> list[SSAValue]:
    """Replaces `op`, and returns values made on the way that may have no use."""
    buffer_type = op.results[0].type
    if op.name == METADATA:
        descriptor = describe(builder, op.operands[0], _memref_root)
    else:
        descriptor = describe(builder, op.operands[0], lambda b, root: _buffer_root(b, root, buffer_type))
    op.results[0].replace_all_uses_with(descriptor.base)
    for result, index in zip(op.results[1:], [descriptor.offset, *descriptor.sizes, *descriptor.strides]):
        result.name_hint = None  # It would pass to a constant that other results share.
        if result.first_use is not None:
            result.replace_all_uses_with(builder.index(index))
    erase(op)
    return [descriptor.base]


def _is_known(root: SSAValue) -> bool:
    """Whether the IR states a root's whole descriptor."""
    if not isinstance(root, OpResult) or root.op.name not in (*STATE_THEIR_SIZES, "memref.get_global"):
        return False
    strides, offset = layout_of(root)
    return (None not in strides or is_row_major(root)) and (
        offset is not None or isinstance(root.op, SubspanOp)
    )


def _memref_root(builder: Builder, root: SSAValue) -> Descriptor:
    if not _is_known(root):
        return describe_root(builder, root)
    return stated_descriptor(builder, root, reinterpret(builder, root, 0, []), [])


def _buffer_root(builder: Builder, root: SSAValue, buffer_type: Attribute) -> Descriptor:
    if not _is_known(root):
        rank = len(shape_of(root.type))
        op = builder.op(BUFFER_DESCRIPTOR, [root], [buffer_type, *[INDEX] * (1 + 2 * rank)])
        offset, *rest = map(Index.atom, op.results[1:])
        return spanning(op.results[0], offset, rest[:rank], rest[rank:])
    if not isinstance(subspan := root.owner, SubspanOp):
        base = builder.pure("builtin.unrealized_conversion_cast", root, type=buffer_type)
        return stated_descriptor(builder, root, base, [])
    place = {key: value for key, value in subspan.properties.items() if key in ("binding", "layout")}
    base = builder.pure("vmvx.get_raw_interface_binding_buffer", type=buffer_type, properties=place)
    offset = _element_offset(builder, subspan) + (layout_of(root)[1] or 0)
    return replace(stated_descriptor(builder, root, base, []), offset=offset)


def _element_offset(builder: Builder, subspan: SubspanOp) -> Index:
    """The width of `index` depends on the machine that runs a portable program: `util.sizeof` asks it."""
    element = element_type(subspan.result.type)
    if (
        subspan.byte_offset is None
        or Index.of(subspan.byte_offset) == 0
        or not isinstance(element, IndexType)
    ):
        return binding_offset(builder, subspan)
    size = builder.pure("util.sizeof", type=INDEX, properties={"sizedType": element})
    return Index.atom(builder.pure("arith.divui", subspan.byte_offset, size))
