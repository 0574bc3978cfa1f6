"""Keep quantized operands as codes, right up to the contraction that multiplies them.

Before:  %w = (sitofp %codes - %zero) * %scale : tensor<576x576xf32>
         %y = matmul ins(%x, %w)

After:   %y = linalg.generic ins(%x, %words, %scale) { decode, multiply, add }

If `%x` is dequantized too, the codes of both are multiplied as integers. This runs before constants are
folded, which would make floats of the codes.
"""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import func, tensor
from xdsl.dialects.builtin import ModuleOp, f32, i32
from xdsl.ir import Operation, SSAValue

from tilewright.dialects.linalg import GenericOp
from tilewright.elements import Array
from tilewright.graph.quantization import integers
from tilewright.graph.quantization.codes import Codes, found
from tilewright.graph.quantization.evaluation import Evaluation
from tilewright.graph.quantization.formulas import Irregular, spread
from tilewright.graph.quantization.levels import Levels, Tracer
from tilewright.graph.quantization.products import Products, packed_axes
from tilewright.graph.quantization.storage import Store, replace_lookup
from tilewright.ir.builder import Builder
from tilewright.ir.folding.simplify import remove_unused
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.contraction import Contraction
from tilewright.ir.linalg.generics import tensor_generics
from tilewright.ir.linalg.nest import Access, loop_indices
from tilewright.ir.passes import Pass, decline, ops_of, walk
from tilewright.ir.program import functions
from tilewright.ir.types import bit_width, element_type, is_float, static_shape
from tilewright.machine import PORTABLE, Capabilities


@dataclass(frozen=True)
class FindQuantized(Pass):
    name = "find-quantized"

    target: Capabilities = PORTABLE
    quantize_activations: bool = False

    def run(self, module: ModuleOp) -> None:
        for function in functions(module):
            if any(_widens_codes(op) for op in walk(function)):
                _Finder(function, self).run()
                remove_unused(function)


def _widens_codes(op: Operation) -> bool:
    is_cast = op.name in ("arith.sitofp", "arith.uitofp", "arith.extsi", "arith.extui")
    return is_cast and bit_width(op.operands[0].type) > 1


class _Finder:
    def __init__(self, function: func.FuncOp, options: FindQuantized):
        self.function, self.machine = function, options.target.machine
        self.constants, self.store = Evaluation(function), Store(function)
        self.tracer = Tracer(self.constants)
        self.products = (
            Products(self.store, self.machine, options.quantize_activations)
            if options.target.decodes_weights
            else None
        )
        self.known: dict[Hashable, Codes | None] = {}

    def run(self) -> None:
        for op in tensor_generics(self.function):
            product = Contraction.of(op)
            if product is None or product.subtotal or 0 in product.nest.static_extents():
                continue
            if element_type(op.res[0].type) in (f32, i32) and not self.constants.is_constant(op.res[0]):
                with suppress(Irregular):
                    self._product(op, product)
        for lookup in ops_of(self.function, tensor.ExtractOp):
            if is_float(lookup.result.type) and self.constants.is_constant(lookup.tensor):
                with suppress(Irregular):
                    self._lookup(lookup)

    def _product(self, op: GenericOp, product: Contraction) -> None:
        if self.constants.is_constant(product.lhs.access.value):
            product = product.swapped()
        left, right = (self.tracer.in_body(op, side.value) for side in (product.lhs, product.rhs))
        if right is None:
            return
        if any(levels and levels.is_rounded for levels in (left, right)) and not _is_narrow(product):
            decline(op, "its operand is rounded to a narrow float first, which the result would show")
            return
        if left is not None:
            if not (left.numbers or right.numbers or is_float(op.res[0].type)):
                return
            if (reason := integers.obstacle(product, [left, right])) is None:
                integers.multiply_codes(op, product, left, right, self.constants, self.machine)
                return
            decline(op, reason)
        loops = product.rhs.access.plain_loops()
        if self.products is None or loops is None or not is_float(op.res[0].type):
            return
        own = [
            Index.loop(loops.index(loop)) if loop in loops else Index(0) for loop in range(product.nest.rank)
        ]
        if not all(access.loops() <= set(loops) for access in (right.codes, *right.numbers)):
            return
        codes, axes = (
            self._codes(Builder.before(op), right.at(own), product.rhs.access.value),
            packed_axes(product),
        )
        if codes is not None and axes:
            self.products.rewrite(op, product, codes, max(reversed(axes), key=codes.blocks.__getitem__))

    def _lookup(self, lookup: tensor.ExtractOp) -> None:
        levels = self.tracer.of_tensor(lookup.tensor)
        if levels is None or (levels.is_rounded and bit_width(lookup.result.type) >= 32):
            return
        assert isinstance(lookup.tensor.owner, Operation)
        if (codes := self._codes(Builder.after(lookup.tensor.owner), levels, lookup.tensor)) is not None:
            replace_lookup(lookup, self.store.table(codes))

    def _codes(self, builder: Builder, levels: Levels, like: SSAValue) -> Codes | None:
        """Worked out in the order that the codes lie in, so that transposes share one copy."""
        order, shape = levels.codes.plain_loops(), static_shape(like.type)
        if shape is None or not all(
            self.constants.is_constant(a.value) for a in (levels.codes, *levels.numbers)
        ):
            return None
        order = order if order is not None and len(order) == len(shape) else list(range(len(shape)))
        inverse = [order.index(dimension) for dimension in range(len(order))]
        levels, sizes = levels.at(loop_indices(inverse)), [shape[dimension] for dimension in order]

        def array(access: Access | None, missing: int) -> Array | None:
            if access is None:
                return np.broadcast_to(np.float32(missing), sizes)
            return self.constants.array(spread(builder, access, list(map(Index, sizes))))

        if levels not in self.known:
            codes, zero = array(levels.codes, 0), array(levels.zero, 0)
            scale, offset = array(levels.scale, 1), array(levels.offset, 0)
            if codes is None or zero is None or scale is None or offset is None:
                return None
            self.known[levels] = found(_as_integers(codes, levels), zero, scale, offset)
        known = self.known[levels]
        return known and known.transposed(inverse)


def _is_narrow(product: Contraction) -> bool:
    """Whether both operands are narrow floats, so that as much is rounded off anyway."""
    types = [side.access.value.type for side in (product.lhs, product.rhs)]
    return all(is_float(type) and bit_width(type) < 32 for type in types)


def _as_integers(codes: Array, levels: Levels) -> Array:
    if (bits := bit_width(levels.codes.value.type)) < 8:
        codes = codes.astype(np.int8)
        return codes if levels.is_signed else codes & (1 << bits) - 1
    return codes if levels.is_signed else codes.view(f"u{codes.itemsize}")
