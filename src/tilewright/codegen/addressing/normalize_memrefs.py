"""Give memrefs the identity layout, by moving their layout into their shape and into every access.

Before:  %a = memref.alloc() : memref<10x10xf32, (i, j) -> (i floordiv 4, j, i mod 4)>
         affine.load %a[%i, %j]

After:   %a = memref.alloc() : memref<3x10x4xf32>
         affine.load %a[%i floordiv 4, %j, %i mod 4]

Signatures, declarations, calls and values carried by control flow follow. A `linalg.generic` takes the layout
into its indexing map. An op that only names a function, such as an export, is left alone.

A layout known only at run time stays, and so does one that a view gives. A function with a use that cannot be
rewritten stays as a whole, and with it the functions it exchanges such memrefs with.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.dialects import affine, func
from xdsl.dialects.builtin import AffineMapAttr, FunctionType, MemRefType, ModuleOp, SymbolRefAttr
from xdsl.dialects.memref import CopyOp, GetGlobalOp, GlobalOp
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.codegen.addressing.flatten_memrefs import ACCESSES
from tilewright.codegen.addressing.webs import FORWARDERS, Web, find_webs
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, erase, replace, segments
from tilewright.ir.constants import constant_integer
from tilewright.ir.indexing.affine_maps import indexing_map
from tilewright.ir.indexing.index import Index, Variable
from tilewright.ir.linalg import nest
from tilewright.ir.linalg.nest import Access, Nest, loop_indices
from tilewright.ir.memrefs.layouts import index_range, is_identity, layout_indices, strided_layout
from tilewright.ir.memrefs.scopes import name_of
from tilewright.ir.passes import Pass, decline, walk
from tilewright.ir.program import is_public
from tilewright.ir.shaped import fill_shape, reinterpret, size_of
from tilewright.ir.types import memref_type, shape_of

_ALLOCATIONS = ("memref.alloc", "memref.alloca")
_SCALAR_ACCESSES = {name: position for name, position in ACCESSES.items() if name.startswith("memref.")}
_AFFINE_ACCESSES = ("affine.load", "affine.store")


@dataclass(frozen=True)
class _Layout:
    """A memref's type before the pass, and where each of its elements goes."""

    logical: MemRefType[Attribute]
    indices: tuple[Index, ...]

    def ranges(self) -> list[tuple[Index, Index]]:
        shape = shape_of(self.logical)
        sizes = [Index.atom(Variable(f"size{i}")) if n is None else Index(n) for i, n in enumerate(shape)]
        return [index_range(index, sizes) for index in self.indices]

    def normalized(self) -> MemRefType[Attribute]:
        shape = [None if high.static is None else max(high.static + 1, 0) for _, high in self.ranges()]
        return memref_type(shape, self.logical.element_type, None, self.logical.memory_space)

    def knows_size(self, value: SSAValue, dimension: int) -> bool:
        """Once a dynamic size is rounded up to whole tiles, only the allocation still knows it."""
        return (
            shape_of(self.logical)[dimension] is not None
            or Index.loop(dimension) in self.indices
            or (isinstance(value, OpResult) and value.op.name in _ALLOCATIONS)
        )


@dataclass(frozen=True)
class NormalizeMemrefs(Pass):
    name = "normalize-memrefs"

    normalizable_ops: tuple[str, ...] = ()
    """Ops of other dialects that work the same on a normalized memref."""
    required: bool = False
    """The pipeline's mode. Strided layouts stay, since descriptors express them, and all others go. Where one
    cannot be normalized, or is seen from outside the module, the memref becomes plain row-major."""

    def run(self, module: ModuleOp) -> None:
        if self.required:
            webs = find_webs(module, lambda type: strided_layout(type) is None)
            layouts = {web: self._required_layout(web) for web in webs}
        else:
            layouts = self._optional_layouts(module, find_webs(module, lambda type: not is_identity(type)))
        if layouts:
            _Rewrite(layouts).run(module)

    def _required_layout(self, web: Web) -> _Layout:
        layout = _layout_of(web, self.normalizable_ops)
        is_exposed = any(slot.function.is_declaration or is_public(slot.function) for slot in web.slots)
        if isinstance(layout, str) or is_exposed or any(self._obstacles(web, layout)):
            return _Layout(web.type, loop_indices(len(web.type.shape)))
        return layout

    def _optional_layouts(self, module: ModuleOp, webs: Sequence[Web]) -> dict[Web, _Layout]:
        layouts: dict[Web, _Layout] = {}
        kept = _functions_used_as_values(module)
        for web in webs:
            if isinstance(layout := _layout_of(web, self.normalizable_ops), str):
                decline(_owner(web.values[0]) if web.values else web.slots[0].function, layout)
                continue
            layouts[web] = layout
            for op, reason in self._obstacles(web, layout):
                decline(op, reason)
                kept |= _functions_of(web)
        functions = {web: _functions_of(web) for web in layouts}
        while blocked := [web for web in layouts if functions[web] & kept]:
            for web in blocked:
                kept |= functions[web]
                del layouts[web]
        return layouts

    def _obstacles(self, web: Web, layout: _Layout) -> Iterator[tuple[Operation, str]]:
        for value in web.values:
            for use in value.uses:
                op = use.operation
                if name_of(op) not in self.normalizable_ops and (reason := _obstacle(op, use.index, layout)):
                    yield op, reason


def _owner(value: SSAValue) -> Operation:
    return cast(Operation, value.op if isinstance(value, OpResult) else value.owner.parent_op())


def _functions_of(web: Web) -> set[Operation]:
    functions: set[Operation] = {slot.function for slot in web.slots}
    for value in web.values:
        op = _owner(value)
        while not isinstance(op, func.FuncOp) and (parent := op.parent_op()) is not None:
            op = parent
        functions.add(op)
    return functions


def _functions_used_as_values(module: ModuleOp) -> set[Operation]:
    """The value repeats the signature in its own type, and may be called from anywhere."""
    ops = walk(module)
    names = {
        attribute.root_reference.data
        for op in ops
        if any(isinstance(type, FunctionType) for type in op.result_types)
        for attribute in (*op.properties.values(), *op.attributes.values())
        if isinstance(attribute, SymbolRefAttr)
    }
    return {op for op in ops if isinstance(op, func.FuncOp) and op.sym_name.data in names}


def _layout_of(web: Web, normalizable_ops: Sequence[str]) -> _Layout | str:
    """The layout to normalize, or why there is none."""
    for value in web.values:
        if (name := name_of(_owner(value))) not in (*FORWARDERS, *_ALLOCATIONS, *normalizable_ops):
            return f"the layout is given by {name}"
    if (indices := layout_indices(web.type)) is None:
        return "the layout is known only at run time"
    layout = _Layout(web.type, indices)
    if any(low.static is None or low.static < 0 for low, _ in layout.ranges()):
        return "the layout may give a negative index"
    return layout


def _obstacle(op: Operation, position: int, layout: _Layout) -> str | None:
    """Why this use of a memref cannot be rewritten, if so."""
    value, rank = op.operands[position], len(layout.logical.shape)
    if op.name in FORWARDERS or op.name in (*_SCALAR_ACCESSES, *_AFFINE_ACCESSES, "memref.dealloc"):
        return None
    needed: Sequence[int] = range(rank)
    if op.name == "memref.dim":
        if (dimension := constant_integer(op.operands[1])) is None or dimension not in needed:
            return "memref.dim does not ask for a constant dimension"
        needed = [dimension]
    elif isinstance(op, GenericOp):
        parts = Nest.of(op)
        access = parts.accesses[position]
        if any(i.only_loop is None and i.at(access.indices).only_loop is not None for i in layout.indices):
            return "the layout would change how far a loop runs"
        others = {i.only_loop for a in parts.accesses if _is_plain(a.value.type) for i in a.indices}
        needed = [d for d, index in enumerate(access.indices) if index.only_loop not in {None, *others}]
    elif isinstance(op, CopyOp):
        needed = [] if any(map(_is_plain, op.operand_types)) else needed
    else:
        return f"{name_of(op)} cannot be rewritten for another layout"
    if not all(layout.knows_size(value, dimension) for dimension in needed):
        return f"{op.name} needs a dynamic size that the normalized shape does not hold"
    return None


def _is_plain(type: Attribute) -> bool:
    return not isinstance(type, MemRefType) or is_identity(type)


class _Rewrite:
    def __init__(self, layouts: dict[Web, _Layout]):
        self.webs = layouts
        self.layouts: dict[SSAValue, _Layout] = {}
        self.allocated: dict[SSAValue, list[Index]] = {}
        """The logical sizes of each allocation."""

    def run(self, module: ModuleOp) -> None:
        values = {value for web in self.webs for value in web.values}
        for op in walk(module):
            if isinstance(op, CopyOp) and values.intersection(op.operands):
                nest.copy(Builder.before(op), *op.operands)
                erase(op)
        for web, layout in self.webs.items():
            self._retype(web, layout)
        for op in walk(module):
            if isinstance(op, GlobalOp) and strided_layout(type := _global_type(op)) is None:
                self._retype_global(op, type)
            elif op.name in _ALLOCATIONS and op.results[0] in self.layouts:
                self._resize(op)
        # Inner ops first, because rebuilding a generic copies its body.
        for op in reversed(walk(module)):
            if any(operand in self.layouts for operand in op.operands):
                self._rewrite_use(op)

    def _retype(self, web: Web, layout: _Layout) -> None:
        type = layout.normalized()
        for value in web.values:
            self.layouts[Rewriter.replace_value_with_new_type(value, type)] = layout
        for slot in web.slots:
            signature = slot.function.function_type
            sides = [list(signature.inputs), list(signature.outputs)]
            sides[slot.is_result][slot.position] = type
            slot.function.function_type = FunctionType.from_lists(*sides)

    def _retype_global(self, op: Operation, type: MemRefType[Attribute]) -> None:
        """Follows the `memref.get_global` ops of that type, which only the required mode changes."""
        for value, layout in self.layouts.items():
            if isinstance(_owner(value), GetGlobalOp) and layout.logical == type:
                op.properties["type"] = value.type

    def _resize(self, op: Operation) -> None:
        builder, [memref] = Builder.before(op), op.results
        layout = self.layouts[memref]
        sizes = self.allocated[memref] = fill_shape(layout.logical, op.operands)
        smallest = [Index(size or 0) for size in shape_of(layout.logical)]
        dynamic = []
        for index, stated in zip(layout.indices, shape_of(memref.type)):
            if stated is None:
                size = builder.index(index_range(index, sizes)[1] + 1)
                if index_range(index, smallest)[1].constant < -1:
                    size = builder.pure("arith.maxsi", size, builder.constant(0))
                dynamic.append(size)
        op.operands = dynamic
        op.properties.update(segments(len(dynamic), 0))

    def _size(self, builder: Builder, memref: SSAValue, dimension: int) -> Index:
        layout = self.layouts[memref]
        if (size := shape_of(layout.logical)[dimension]) is not None:
            return Index(size)
        if memref in self.allocated:
            return self.allocated[memref][dimension]
        return size_of(builder, memref, layout.indices.index(Index.loop(dimension)))

    def _rewrite_use(self, op: Operation) -> None:
        builder, operands = Builder.before(op), list(op.operands)
        if isinstance(op, GenericOp):
            self._rewrite_generic(builder, op)
        elif op.name == "memref.dim" and (dimension := constant_integer(operands[1])) is not None:
            replace(op, [builder.index(self._size(builder, operands[0], dimension))])
        elif op.name in _AFFINE_ACCESSES:
            layout = self.layouts[operands[isinstance(op, affine.StoreOp)]]
            access = cast(AffineMapAttr, op.properties["map"]).data
            op.properties["map"] = AffineMapAttr(
                indexing_map(len(access.results), layout.indices).compose(access)
            )
        elif (position := _SCALAR_ACCESSES.get(op.name)) is not None:
            indices = [Index.of(index) for index in operands[position + 1 :]]
            moved = [builder.index(index.at(indices)) for index in self.layouts[operands[position]].indices]
            op.operands = operands[: position + 1] + moved

    def _rewrite_generic(self, builder: Builder, op: GenericOp) -> None:
        parts = Nest.of(op)
        before = parts.accesses
        after = [
            Access(a.value, tuple(index.at(a.indices) for index in self.layouts[a.value].indices))
            if a.value in self.layouts
            else a
            for a in before
        ]
        count = len(parts.inputs)
        parts.inputs, parts.outputs = after[:count], after[count:]
        # A loop takes its extent from a dimension that it indexes plainly. If the layout splits the last of
        # those, an input that is never read, and whose stride of 0 makes it one element, stands in.
        bounded = {index.only_loop for access in after for index in access.indices}
        for access in before:
            for dimension, index in enumerate(access.indices):
                if index.only_loop is not None and index.only_loop not in bounded:
                    bounded.add(index.only_loop)
                    size = self._size(builder, access.value, dimension)
                    extent = reinterpret(builder, access.value, 0, [size], [Index(0)])
                    parts.body.insert_arg(self.layouts[access.value].logical.element_type, len(parts.inputs))
                    parts.inputs.append(Access(extent, (index,)))
        replace(op, parts.build(builder).results)


def _global_type(op: Operation) -> MemRefType[Attribute]:
    return cast(MemRefType[Attribute], op.properties["type"])
