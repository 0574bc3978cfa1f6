"""Join the last two loops over the columns of weights, where the last alone leaves vectors part empty.

Before:  %y[m, a, b] += %x[m, k] * %w[k, a, b]       After:  %p[m, n] += %x[m, k] * (reshape %w)[k, n]
                                                             %y = reshape %p

Such loops come from an einsum, or from a reshape into pairs or small heads that fusion has moved into the
product. The reshape now stands between the product and its epilogue, so the lanes gained must pay for that.
"""

from dataclasses import dataclass

from tilewright.cost.register_tile import oriented
from tilewright.cost.sizes import volume
from tilewright.dialects.linalg import GenericOp
from tilewright.graph.rewriting import rebuilt, replace_results, transposed
from tilewright.ir.builder import Builder
from tilewright.ir.indexing.index import Index
from tilewright.ir.linalg.generics import GenericPattern
from tilewright.ir.linalg.nest import Access, loop_indices
from tilewright.ir.shaped import reshape, sizes_of
from tilewright.ir.types import element_bytes
from tilewright.layout.words import is_constant
from tilewright.machine import Machine

_STEPS_PER_PASS = 48
"""A further pass over the result takes about as long as this many steps of the sum."""


@dataclass(frozen=True)
class MergeColumns(GenericPattern):
    name = "merge-columns"

    machine: Machine

    def rewrite(self, op: GenericOp) -> None:
        if (product := oriented(op)) is None or len(product.n) < 2 or not product.is_plain:
            return
        # Where no panels are laid out ahead, code generation joins the loops itself.
        if not is_constant(product.rhs):
            return
        nest, (outer, inner) = product.nest, product.n[-2:]
        extents, pair = nest.static_extents(), loop_indices([outer, inner])
        right, loops = product.rhs.access, product.rhs.access.plain_loops()
        count, width = extents[outer], extents[inner]
        if not count or not width or loops is None or product.output.indices[-2:] != pair:
            return
        lanes = self.machine.vector_bytes // element_bytes(product.output.value.type)
        saved = -width % lanes / width - -(count * width) % lanes / (count * width)
        if saved * volume(extents, product.k) < _STEPS_PER_PASS or len(nest.inputs) != 2:
            return
        builder = Builder.before(op)
        if loops.index(inner) != loops.index(outer) + 1:
            order = [*(loop for loop in loops if loop not in (outer, inner)), outer, inner]
            right = Access(
                transposed(builder, right.value, list(map(loops.index, order))), loop_indices(order)
            )
        kept = [loop for loop in range(nest.rank) if loop != outer]
        new = [Index(0) if loop == outer else Index.loop(kept.index(loop)) for loop in range(nest.rank)]

        def merged(access: Access) -> Access:
            place, sizes = access.indices.index(pair[0]), sizes_of(builder, access.value)
            value = reshape(
                builder, access.value, [*sizes[:place], Index(count * width), *sizes[place + 2 :]]
            )
            return Access(value, (*access.indices[:place], *access.indices[place + 1 :])).at(new)

        inputs = {product.lhs.position: product.lhs.access.at(new), product.rhs.position: merged(right)}
        lengths = [Index(count * width) if loop == inner else nest.extents(builder)[loop] for loop in kept]
        reductions = [nest.reductions[loop] for loop in kept]
        outputs = [merged(product.output)]
        result = rebuilt(builder, nest, [inputs[0], inputs[1]], outputs, reductions, lengths, new)
        replace_results(builder, op, result.res)
