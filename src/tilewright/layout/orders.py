"""The order in which each result's dimensions are stored.

The channels of feature maps go last, from a convolution to wherever they are next reshaped. With channels
along the lanes no lane is wasted on a small image, a stride costs nothing, and the weights pack into panels.
Each op whose input has moved has its result moved too, through pooling, padding and residual adds.
"""

import math
from collections.abc import Iterable

from xdsl.dialects import tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from tilewright.cost.estimates import stride
from tilewright.cost.sizes import assumed, volume
from tilewright.dialects import flow
from tilewright.dialects.linalg import GenericOp
from tilewright.ir.constants import constant_attribute
from tilewright.ir.effects import users
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.generics import is_regular, tensor_generics
from tilewright.ir.linalg.nest import Nest
from tilewright.ir.passes import walk
from tilewright.ir.reshapes import refine, sides
from tilewright.ir.types import element_bytes
from tilewright.machine import Machine

Order = list[int]
"""The dimensions of the original tensor, in the order they are stored."""


def result_orders(module: ModuleOp, machine: Machine) -> dict[OpResult, Order]:
    """For the results that are better stored in another order."""
    generics = tensor_generics(module)
    chooser, functional = _Chooser(machine, is_network(generics)), set(generics)
    orders: dict[OpResult, Order] = {}
    for op in walk(module):
        order = None
        if isinstance(op, GenericOp) and op in functional:
            order = chooser.generic(op)
        elif chooser.moved and isinstance(op, tensor.InsertSliceOp | tensor.ExtractSliceOp):
            order = chooser.slice(op)
        elif chooser.moved and isinstance(op, flow.ReshapeOp):
            order = chooser.reshape(op)
        if order is not None and order != sorted(order):
            chooser.moved[op.results[0]] = orders[op.results[0]] = order
    return orders


def is_network(ops: Iterable[GenericOp]) -> bool:
    """Whether there are several convolutions, which share the cost of moving to another layout."""
    return sum(product.is_windowed for product in filter(None, map(Contraction.of, ops))) > 1


class _Chooser:
    def __init__(self, machine: Machine, is_network: bool):
        self.machine, self.is_network = machine, is_network
        self.moved: dict[SSAValue, Order] = {}

    def generic(self, op: GenericOp) -> Order | None:
        nest = Nest.of(op)
        written = nest.outputs[0].plain_loops()
        if len(nest.outputs) > 1 or written is None or not is_regular(nest):
            return None
        last = self._channel_loops(op, nest, written)
        return sorted(
            range(len(written)),
            key=lambda place: last.index(written[place]) if written[place] in last else -1,
        )

    def _channel_loops(self, op: GenericOp, nest: Nest, written: list[int]) -> list[int]:
        """The loops of the output that should be stored last, in order."""
        product = Contraction.of(op)
        if product is not None and product.reuses_both:
            return self._filter_loops(product)
        for access in nest.inputs:
            if access.value in self.moved and access.loops() >= set(written):
                loops = [access.indices[dimension].only_loop for dimension in self.moved[access.value]]
                # A window is no plain loop; the channels after it are.
                tail = loops[len(loops) - loops[::-1].index(None) :] if None in loops else loops
                return [loop for loop in tail if loop in written]
        # An input that already has its channels last, such as one that a forward pass has saved.
        stored = [*written[:1], *written[2:], *written[1:2]]
        is_stored = any(access.plain_loops() == stored for access in nest.inputs)
        return stored if self.is_network and len(written) > 3 and is_stored else []

    def _filter_loops(self, product: Contraction) -> list[int]:
        """The loops over the filters of a convolution, or of a product with weights that follows one."""
        has_weights = constant_attribute(product.rhs.access.value) is not None
        has_more_loops = self.is_network and len(product.n) > len(product.m) and not has_weights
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

    def slice(self, op: tensor.InsertSliceOp | tensor.ExtractSliceOp) -> Order | None:
        order = next((self.moved[value] for value in op.operands[:2] if value in self.moved), None)
        return None if order and all(_sums_pixels_of(user, op.result) for user in users(op.result)) else order

    def reshape(self, op: flow.ReshapeOp) -> Order | None:
        """Splitting channels into groups, or merging height and width, is the same in either layout."""
        if (order := self.moved.get(op.source)) is None or (refinement := refine(*sides(op))) is None:
            return None
        owners = [
            [dimension for dimension, parts in enumerate(side) for _ in parts]
            for side in (refinement.source, refinement.result)
        ]
        pieces = sorted(range(len(owners[0])), key=lambda piece: order.index(owners[0][piece]))
        result = list(dict.fromkeys(owners[1][piece] for piece in pieces))
        stays_whole = pieces == sorted(pieces, key=lambda piece: (result.index(owners[1][piece]), piece))
        return result if stays_whole and len(result) == len(refinement.result) else None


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
