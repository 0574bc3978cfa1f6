"""Turn every `linalg.generic` and `memref.copy` into a call to one of the VM's micro-kernels.

Before:  linalg.generic ... ins(%x : memref<8x4xf32>) outs(%sums : memref<8xf32>) { exp, then add to the sum }

After:   %buffer, %offset, ... = vmvx.get_buffer_descriptor %x                 // and so for %sums
         vmvx.microkernel "reduce"(%buffer, %offset, %c8, %c4, %c4, %c1, ...) {settings = ["addf"]} {
         ^bb0(%element: f32, %sum: f32, %i: index, %j: index):
           %term = math.exp %element
           vmvx.yield %term

A kernel has a stride for each loop, so transposes, broadcasts and windows need nothing more. An operand
whose map divides is loaded or stored by the body. `elementwise` takes whatever no other kernel does: it runs
the loops that carry a dependence in order, and the rest as lanes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, IntegerAttr, ModuleOp, StringAttr, i64
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue

from tilewright.codegen.buffers.kernel_arguments import by_dimension, by_loop, is_strided
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.builder import Builder, erase
from tilewright.ir.indexing.index import Index, Variable
from tilewright.ir.linalg.nest import Access, Nest, copy
from tilewright.ir.linalg.reduction import reduced_term
from tilewright.ir.linalg.scatter import is_scatter
from tilewright.ir.passes import Pass, ops_of, walk
from tilewright.ir.shaped import allocate
from tilewright.ir.types import INDEX, SHAPED, element_type, shape_of

_ON_LANES = (
    *("arith.", "math.", "affine.", "scf.", "linalg.index", "linalg.yield"),
    *("cf.assert", "memref.load", "memref.dim", "util.optimization_barrier"),
)


@dataclass(frozen=True)
class _Argument:
    element: Attribute
    values: Sequence[SSAValue]


class SelectKernels(Pass):
    name = "vmvx-select-kernels"

    def run(self, module: ModuleOp) -> None:
        for op in walk(module):
            if isinstance(op, memref.CopyOp):
                copy(Builder.before(op), *op.operands)
                erase(op)
        # Innermost first, since a body is copied into its kernel.
        for op in reversed(ops_of(module, GenericOp)):
            builder, nest = Builder.before(op), Nest.of(op)
            for constant in [inner for inner in nest.body.ops if isinstance(inner, arith.ConstantOp)]:
                constant.detach()
                builder.insert(constant)
            lowering = _Lowering(builder, nest, nest.extents(builder))
            if not lowering.move():
                lowering.compute()
            erase(op)


@dataclass(frozen=True)
class _Lowering:
    builder: Builder
    nest: Nest
    extents: Sequence[Index]

    def move(self) -> bool:
        """Calls `fill`, `copy`, `pack` or `unpack`, if the body computes nothing."""
        nest, loops = self.nest, range(self.nest.rank)
        if len(nest.body.ops) != 1 or len(nest.outputs) != 1 or not _covers(nest.outputs[0], loops):
            return False
        [value], [output] = nest.yielded, nest.outputs
        if not (isinstance(value, BlockArgument) and value.block is nest.body):
            self.call("fill", [self.argument(output, loops)], scalars=[value])
            return True
        source = nest.accesses[value.index]
        if (tiles := self.packed_loops(source)) is not None:
            whole = by_dimension(self.builder, source.value, True)
            sizes = [self.extent(outer) * self.extent(inner) for outer, inner in tiles]
            plain = _Argument(value.type, whole.arguments(self.builder, range(len(sizes)), sizes))
            self.call("pack", [plain, self.argument(output, [loop for pair in tiles for loop in pair])])
        elif is_strided(source):
            self.call("copy", [self.argument(source, loops), self.argument(output, loops)])
        elif (packed := self.unpacked(source)) is not None:
            self.call("unpack", [packed, self.argument(output, loops)])
        else:
            return False
        return True

    def packed_loops(self, source: Access) -> list[tuple[int, int | None]] | None:
        """Returns the two loops of each dimension that is read at `tile * size + position`."""
        tiles: list[tuple[int, int | None]] = []
        for index in source.indices:
            loops = sorted(index.loops(), key=lambda loop: -index.terms.get(Variable(loop), 0))
            if index.only_loop is not None:
                tiles.append((index.only_loop, None))
            elif len(loops) == 2 and index == Index.loop(loops[0]) * self.extents[loops[1]] + Index.loop(
                loops[1]
            ):
                tiles.append((loops[0], loops[1]))
            else:
                return None
        used = sorted(loop for pair in tiles for loop in pair if loop is not None)
        return tiles if len(tiles) < len(used) and used == list(range(self.nest.rank)) else None

    def unpacked(self, source: Access) -> _Argument | None:
        """The source as a count and a size of tiles for each loop, if its map has only their indices."""
        axes: list[int | None] = []
        sizes: list[Index] = []
        for loop, extent in enumerate(self.extents):
            atoms = (index.only_atom for index in source.indices if index.loops() == {loop})
            tile = max((getattr(atom, "divisor", 1) for atom in atoms), default=1)
            for part in Index.loop(loop).divide(tile):
                if part != 0 and part not in source.indices:
                    return None
                axes.append(None if part == 0 else source.indices.index(part))
            sizes += [extent.ceil_div(tile), Index(tile)]
        # The kernel reads whole tiles, so each must be there in full.
        shape = shape_of(source.value.type)
        if len(set(axes) - {None}) != len(shape) or any(
            axis is not None and size != shape[axis] for axis, size in zip(axes[1::2], sizes[1::2])
        ):
            return None
        tiles = by_dimension(self.builder, source.value, True)
        return _Argument(element_type(source.value.type), tiles.arguments(self.builder, axes, sizes))

    def compute(self) -> None:
        """Calls `reduce` or `elementwise`."""
        nest, loops = self.nest, range(self.nest.rank)
        # The parallel loops of a scatter keep its stores apart.
        runs_on_lanes = all(
            _runs_on_lanes(inner) or (isinstance(inner, memref.StoreOp) and is_scatter(nest))
            for op in nest.body.ops
            for inner in walk(op)
        )
        terms = [self.term(position) for position in range(len(nest.outputs))]
        reducible = [term for term in terms if term is not None]
        if runs_on_lanes and len(reducible) == len(terms) and any(name != "store" for name, _ in reducible):
            assert nest.body.last_op is not None
            nest.body.last_op.operands = [value for _, value in reducible]
            self.call_with_body("reduce", loops, [StringAttr(name) for name, _ in reducible])
            return
        lanes = [
            loop
            for loop in loops
            if runs_on_lanes
            and not nest.reductions[loop]
            and all(Index.loop(loop) in output.indices for output in nest.outputs)
        ]
        ordered = [loop for loop in loops if loop not in lanes]
        self.call_with_body("elementwise", ordered + lanes, [IntegerAttr(len(ordered), i64)])

    def term(self, position: int) -> tuple[str, SSAValue] | None:
        """How `reduce` gets an output: the combiner and what it folds in, or "store" and the value."""
        output = self.nest.outputs[position]
        if not _covers(output, output.loops()):
            return None
        if len(output.loops()) == self.nest.rank:
            return "store", self.nest.yielded[position]
        reduced = reduced_term(self.nest, position)
        return reduced and (reduced[0].name.removeprefix("arith."), reduced[1])

    def call_with_body(self, kernel: str, order: Sequence[int], settings: Sequence[Attribute]) -> None:
        nest = self.nest
        inputs = [access for i, access in enumerate(nest.inputs) if is_strided(access) and nest.is_read(i)]
        passed = inputs + [access for access in nest.outputs if is_strided(access)]
        if not passed:
            # The kernel takes the length of its loops from an operand.
            passed = [Access(allocate(self.builder, [], INDEX), ())]
        block = Block(
            arg_types=[*(element_type(access.value.type) for access in passed), *[INDEX] * nest.rank]
        )
        inner = Builder(block, None, self.builder.location)
        loops = [Index.atom(block.args[len(passed) + order.index(loop)]) for loop in range(nest.rank)]

        def place(access: Access) -> list[SSAValue]:
            return [access.value, *map(inner.index, access.at(loops).indices)]

        elements = [
            block.args[passed.index(access)]
            if access in passed
            else inner.op("memref.load", place(access), [element.type]).results[0]
            for access, element in zip(nest.accesses, nest.body.args)
        ]
        stored = []
        for output, value in zip(nest.outputs, nest.inline(inner, elements, loops)):
            if is_strided(output):
                stored.append(value)
            else:
                inner.op("memref.store", [value, *place(output)])
        inner.op("vmvx.yield", stored)
        self.call(kernel, [self.argument(access, order) for access in passed], settings, body=[block])

    def extent(self, loop: int | None) -> Index:
        return Index(1) if loop is None else self.extents[loop]

    def argument(self, access: Access, loops: Sequence[int | None]) -> _Argument:
        strided = by_loop(self.builder, access, self.nest.rank, True)
        values = strided.arguments(self.builder, loops, [self.extent(loop) for loop in loops])
        return _Argument(element_type(access.value.type), values)

    def call(
        self,
        kernel: str,
        arguments: Sequence[_Argument],
        settings: Sequence[Attribute] = (),
        scalars: Sequence[SSAValue] = (),
        body: Sequence[Block] = (),
    ) -> None:
        properties = {
            "kernel": StringAttr(kernel),
            "elements": ArrayAttr(argument.element for argument in arguments),
            "ranks": DenseArrayBase.from_list(i64, [len(argument.values) // 2 - 1 for argument in arguments]),
            "settings": ArrayAttr(settings),
        }
        operands = [value for argument in arguments for value in argument.values]
        self.builder.op("vmvx.microkernel", [*operands, *scalars], [], properties, [Region(body)])


def _covers(access: Access, loops: Iterable[int]) -> bool:
    """Whether each of the loops is a dimension of its own, so that no two iterations touch one element."""
    return is_strided(access) and all(Index.loop(loop) in access.indices for loop in loops)


def _runs_on_lanes(op: Operation) -> bool:
    if isinstance(op, memref.GetGlobalOp):
        return True
    return op.name.startswith(_ON_LANES) and not any(isinstance(type, SHAPED) for type in op.result_types)
