"""Store the channels of feature maps last, from a convolution to wherever they are next reshaped.

Before:  %c = conv : tensor<64x56x56xf32>        After:  %c = conv : tensor<56x56x64xf32>
         %r = relu %c                                    %r = relu %c
         %p = insert_slice %r into %zeros                %p = insert_slice %r into %zeros'
                                                         %back = transpose %p

With channels along the lanes no lane is wasted on a small image, a stride costs nothing, and the
weights pack into panels. Each op whose input has been moved has its result moved too, through
pooling, padding and residual adds. A transpose back follows every one; fusion then folds those
into indexing maps, so none is run unless the old layout is really needed.
"""

import math
from dataclasses import dataclass

from xdsl.dialects import tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tilewright.cost.estimates import stride
from tilewright.cost.sizes import assumed, volume
from tilewright.dialects import flow
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.rewriting import transposed, with_inputs
from tilewright.ir.builder import Builder, replace
from tilewright.ir.constants import constant_attribute
from tilewright.ir.effects import users
from tilewright.ir.indexing.index import Index, Variable
from tilewright.ir.indexing.reshapes import refine, sides
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.generics import (
    is_empty,
    is_functional,
    is_regular,
    is_uniform,
    tensor_generics,
    uniform_element,
)
from tilewright.ir.linalg.nest import Access, Nest, fill, loop_indices
from tilewright.ir.passes import Pass, walk
from tilewright.ir.shaped import Slice, empty, extract_slice, insert_slice, reshape, sizes_of
from tilewright.ir.types import element_bytes, element_type
from tilewright.machine import Machine

Order = list[int]
"""The dimensions of the original tensor, in the order they are stored."""


@dataclass(frozen=True)
class ChannelsLast(Pass):
    name = "channels-last"

    machine: Machine

    def run(self, module: ModuleOp) -> None:
        products = filter(None, map(Contraction.of, tensor_generics(module)))
        mover = _Mover(self.machine, sum(product.is_windowed for product in products) > 1)
        for op in walk(module):
            if isinstance(op, GenericOp) and is_functional(op):
                mover.generic(op)
            elif isinstance(op, tensor.InsertSliceOp | tensor.ExtractSliceOp):
                mover.slice(op)
            elif isinstance(op, flow.ReshapeOp):
                mover.reshape(op)


class _Mover:
    def __init__(self, machine: Machine, is_network: bool):
        self.machine = machine
        self.is_network = is_network
        """Whether there are several convolutions, which share the cost of moving to another layout."""
        self.moved: dict[SSAValue, tuple[SSAValue, Order]] = {}
        """For each transpose back, what it reads."""

    def _stored(self, builder: Builder, value: SSAValue, order: Order) -> SSAValue:
        if value in self.moved and self.moved[value][1] == order:
            return self.moved[value][0]
        if is_empty(value) or is_uniform(value):
            sizes = sizes_of(builder, value)
            fresh = empty(builder, [sizes[dimension] for dimension in order], element_type(value.type))
            return fresh if is_empty(value) else fill(builder, uniform_element(builder, value), fresh).res[0]
        return transposed(builder, value, order)

    def _replace(self, builder: Builder, op: Operation, stored: SSAValue, order: Order) -> None:
        [old] = op.results
        back = transposed(builder, stored, [order.index(dimension) for dimension in range(len(order))])
        back = reshape(builder, back, sizes_of(builder, old), old.type)
        self.moved[back] = stored, order
        replace(op, [back])

    def generic(self, op: GenericOp) -> None:
        op = op if self.is_network else _reading_a_slice(op)
        nest = Nest.of(op)
        written = nest.outputs[0].plain_loops()
        if len(nest.outputs) > 1 or written is None or not is_regular(nest):
            return
        last = self._channel_loops(op, nest, written)
        order = sorted(
            range(len(written)),
            key=lambda place: last.index(written[place]) if written[place] in last else -1,
        )
        if order == sorted(order):
            self._read_as_stored(op, nest)
            return
        builder, output = Builder.before(op), nest.outputs[0]
        nest.outputs = [
            Access(
                self._stored(builder, output.value, order), tuple(output.indices[place] for place in order)
            )
        ]
        self._replace(builder, op, nest.build(builder).res[0], order)

    def _read_as_stored(self, op: GenericOp, nest: Nest) -> None:
        """A reduction such as batch norm's must show its real layout to the pass that may split it."""
        inputs = {
            position: Access(found[0], tuple(access.indices[dimension] for dimension in found[1]))
            for position, access in enumerate(nest.inputs)
            if (found := self.moved.get(access.value))
        }
        if inputs and any(nest.reductions) and len(nest.outputs[0].indices) == 1:
            with_inputs(op, inputs)

    def _channel_loops(self, op: GenericOp, nest: Nest, written: list[int]) -> list[int]:
        """The loops of the output that should be stored last, in order."""
        product = Contraction.of(op)
        if product is not None and product.reuses_both:
            return self._filter_loops(product)
        for access in nest.inputs:
            if access.value in self.moved and access.loops() >= set(written):
                loops = [access.indices[dimension].only_loop for dimension in self.moved[access.value][1]]
                # A window is no plain loop; the channels after it are.
                tail = loops[len(loops) - loops[::-1].index(None) :] if None in loops else loops
                return [loop for loop in tail if loop in written]
        # An input that already has its channels last, such as one that a forward pass has saved.
        stored = [*written[:1], *written[2:], *written[1:2]]
        is_stored = any(access.plain_loops() == stored for access in nest.inputs)
        return stored if self.is_network and len(written) > 3 and is_stored else []

    def _filter_loops(self, product: Contraction) -> list[int]:
        """The loops over the filters of a convolution, or of a product with weights that follows one."""
        has_more_loops = self.is_network and len(product.n) > len(product.m)
        if (
            product.rhs.access.plain_loops() is None
            or constant_attribute(product.lhs.access.value) is not None
            or (has_more_loops and product.lhs.access.plain_loops() is not None)
        ):
            product = product.swapped()
        image, filters = product.lhs.access, product.rhs.access
        extents, columns = product.nest.static_extents(), product.output.indices[-1].only_loop
        is_constant = constant_attribute(filters.value) is not None
        if columns not in product.m or filters.plain_loops() is None:
            return []
        if not (
            product.is_windowed
            or image.plain_loops() is None
            or (is_constant and image.value in self.moved)
            or ((is_constant or self.is_network) and len(product.m) > 1)
        ):
            return []
        lanes = self.machine.vector_bytes // element_bytes(product.output.value.type)

        def used(loop: int) -> float:
            return assumed(extents[loop]) / lanes / math.ceil(assumed(extents[loop]) / lanes)

        # Staying as it is costs no transposes and no packing, which counts when the weights are not constant.
        is_in_order = stride(image, columns) == 1 and image.value not in self.moved
        staying = used(columns) * (0.4 if not is_in_order else 0.8 if is_constant or self.is_network else 1.2)
        return (
            [*product.batch, *product.n][-2 if product.batch else -1 :]
            if used(product.n[-1]) > staying
            else []
        )

    def slice(self, op: tensor.InsertSliceOp | tensor.ExtractSliceOp) -> None:
        order = next((self.moved[value][1] for value in op.operands[:2] if value in self.moved), None)
        if order is None or all(_sums_pixels_of(user, op.result) for user in users(op.result)):
            return
        builder, part = Builder.before(op), Slice.of(op).select(order)
        source = self._stored(builder, op.source, order)
        if isinstance(op, tensor.ExtractSliceOp):
            self._replace(builder, op, extract_slice(builder, source, part), order)
        else:
            source = reshape(builder, source, part.sizes)
            self._replace(
                builder, op, insert_slice(builder, source, self._stored(builder, op.dest, order), part), order
            )

    def reshape(self, op: flow.ReshapeOp) -> None:
        """Splitting channels into groups, or merging height and width, is the same in either layout."""
        before, after = sides(op)
        if op.source not in self.moved or (refinement := refine(before, after)) is None:
            return
        stored, order = self.moved[op.source]
        owners = [
            [dimension for dimension, parts in enumerate(side) for _ in parts]
            for side in (refinement.source, refinement.result)
        ]
        pieces = sorted(range(len(owners[0])), key=lambda piece: order.index(owners[0][piece]))
        result_order = list(dict.fromkeys(owners[1][piece] for piece in pieces))
        stays_whole = pieces == sorted(
            pieces, key=lambda piece: (result_order.index(owners[1][piece]), piece)
        )
        if stays_whole and len(result_order) == len(after) and result_order != sorted(result_order):
            builder = Builder.before(op)
            self._replace(
                builder,
                op,
                reshape(builder, stored, [after[dimension] for dimension in result_order]),
                result_order,
            )


def _reading_a_slice(op: GenericOp) -> GenericOp:
    """A lone strided 1x1 convolution is a plain product of every other pixel, which needs no transposes."""
    product = Contraction.of(op)
    if product is None or not product.reuses_both or product.is_windowed or not product.is_plain:
        return op
    product = product.swapped() if product.rhs.access.plain_loops() is None else product
    image, extents = product.lhs.access, product.nest.static_extents()
    loops = [min(index.loops(), default=0) for index in image.indices]
    steps = [index.terms.get(Variable(loop), 0) for index, loop in zip(image.indices, loops)]
    if (
        constant_attribute(product.rhs.access.value) is not None
        or None in extents
        or len(set(loops)) < len(loops)
        or min(steps) < 1
        or steps[-1] == 1
        or loops[-1] not in product.m
        or any(index != Index.loop(loop) * step for index, loop, step in zip(image.indices, loops, steps))
    ):
        return op
    part = Slice(
        [Index(0)] * len(loops), [Index(extents[loop] or 0) for loop in loops], list(map(Index, steps))
    )
    samples = extract_slice(Builder.before(op), image.value, part)
    return with_inputs(op, {product.lhs.position: Access(samples, loop_indices(loops))})


def _sums_pixels_of(op: Operation, image: SSAValue) -> bool:
    """The gradient of filters walks through an image one channel at a time, so it wants those first."""
    product = Contraction.of(op) if isinstance(op, GenericOp) else None
    if product is None or not product.reuses_both or not product.is_windowed:
        return False
    # In a convolution a window is as long as its result, and in the gradient as long as its sum.
    extents, read = product.nest.static_extents(), (product.lhs.access, product.rhs.access)
    windows = {
        loop
        for own in read
        if own.value is image
        for i in own.indices
        if len(i.loops()) > 1
        for loop in i.loops()
    }
    summed, kept = (volume(extents, loops) for loops in (windows & {*product.k}, windows - {*product.k}))
    return summed > kept
