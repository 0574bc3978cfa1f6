"""Keep a bound on each cache that a masked attention reads, so that the hidden part need not be read.

Before:  %new = scatter %rows into (load @cache)     After:  %new   = scatter %rows into (load @cache)
         tw.attention ins(%q, %new, ...)                     %bound = max(load @cache_bound_0, max |%rows|)
         store %new to @cache                                tw.attention ins(%q, %new, ...) bound { %bound }
                                                             store %bound to @cache_bound_0
                                                             store %new to @cache

A weight of 0 does not hide a NaN or an infinity, nor does a finite mask hide a huge key. Only the program
writes a global, so looking at each element once, as it is written, shows that the cache holds none of these.
"""

from collections import defaultdict
from dataclasses import replace
from typing import cast

import numpy as np
from xdsl.dialects import memref, tensor
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr, f32, f64
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.dialects import flow
from tilewright.dialects.array import ArrayElementsAttr
from tilewright.dialects.attention import AttentionOp
from tilewright.dialects.linalg_ext import ScatterOp
from tilewright.ir import builder as building
from tilewright.ir.builder import Builder
from tilewright.ir.constants import array_attribute, is_splat
from tilewright.ir.effects import users
from tilewright.ir.linalg.attention import Attention, magnitude
from tilewright.ir.linalg.formula import Formula, Tables
from tilewright.ir.linalg.generics import is_view, producer, unviewed
from tilewright.ir.linalg.nest import Access, Nest, loop_indices
from tilewright.ir.passes import Pass, ops_of
from tilewright.ir.program import Symbols
from tilewright.ir.shaped import sizes_of
from tilewright.ir.types import bit_width, dtype_of, is_float, memref_type, tensor_type

_LOAD, _STORE = "bufferization.to_tensor", "bufferization.materialize_in_destination"


class BoundCaches(Pass):
    name = "bound-caches"

    def run(self, module: ModuleOp) -> None:
        if ops := ops_of(module, AttentionOp):
            caches = _Caches(module)
            for op in ops if caches.globals else ():
                caches.give_bound(op)


class _Caches:
    def __init__(self, module: ModuleOp):
        self.symbols = Symbols(module)
        self.accesses: dict[str, list[Operation]] = defaultdict(list)
        for op in ops_of(module, memref.GetGlobalOp):
            self.accesses[op.name_.root_reference.data] += users(op.memref)
        self.globals = {
            op.sym_name.data: op
            for op in module.ops
            if isinstance(op, memref.GlobalOp) and isinstance(op.initial_value, ArrayElementsAttr)
            if all(user.name in (_LOAD, _STORE) for user in self.accesses[op.sym_name.data])
        }
        """Those that are only ever loaded and stored whole."""
        self.companions: dict[str, str] = {}
        self.bounds: dict[SSAValue, SSAValue] = {}

    def give_bound(self, op: AttentionOp) -> None:
        attention = Attention.of(op)
        reads = [each for each in (*attention.key.reads(), *attention.value.reads()) if each.loops()]
        is_masked = attention.groups[0] in attention.score.loops
        if not is_masked or any(
            node.name == "index" for each in (attention.key, attention.value) for node in each.nodes()
        ):
            return
        if not all(self._origin(each.value) and is_float(each.value.type) for each in reads):
            return

        def known(node: Formula) -> Formula | None:
            if node.access is None or not node.loops:
                return None
            return Formula.argument(self._bound(node.access.value)).converted(node.type)

        bound = magnitude(attention.key, known).apply("arith.maximumf", magnitude(attention.value, known))
        building.replace(op, replace(attention, bound=bound).build(Builder.before(op)).res)

    def _origin(self, value: SSAValue) -> str | None:
        """The global that a tensor is a part or an update of."""
        while (update := _update(value := unviewed(value))) is not None:
            value = update[0]
        load = value.owner
        source = load.operands[0].owner if isinstance(load, Operation) and load.name == _LOAD else None
        name = source.name_.root_reference.data if isinstance(source, memref.GetGlobalOp) else None
        return name if name in self.globals else None

    def _bound(self, value: SSAValue) -> SSAValue:
        """Of a tensor that has an origin. It is computed right beside the op that makes the tensor."""
        pending = [unviewed(value)]
        while pending[-1] not in self.bounds and (update := _update(pending[-1])) is not None:
            pending.append(unviewed(update[0]))
        for each in reversed(pending):
            assert isinstance(each.owner, Operation)
            builder, name = Builder.before(each.owner), self._origin(each)
            if each in self.bounds:
                continue
            if (update := _update(each)) is not None:
                earlier = self.bounds[unviewed(update[0])]
                self.bounds[each] = builder.pure("arith.maximumf", earlier, _largest(builder, update[1]))
            else:
                assert name is not None
                is_new, companion = name not in self.companions, self._companion(builder, name)
                self.bounds[each] = builder.op(
                    "memref.load", [companion], [_working_type(each.type)]
                ).results[0]
                if is_new:
                    self._follow_stores(name)
        return self.bounds[pending[0]]

    def _follow_stores(self, name: str) -> None:
        for store in (op for op in self.accesses[name] if op.name == _STORE):
            builder, stored = Builder.before(store), store.operands[0]
            bound = self._bound(stored) if self._origin(stored) == name else _largest(builder, stored)
            builder.op("memref.store", [bound, self._companion(builder, name)])

    def _companion(self, builder: Builder, name: str) -> SSAValue:
        """The global that holds the bound of another."""
        start = self.globals[name].properties["initial_value"]
        assert isinstance(start, ArrayElementsAttr)
        type = memref_type([], element := _working_type(start.type))
        if name not in self.companions:
            self.companions[name] = self.symbols.fresh(f"{name}_bound")
            elements = array.flat[:1] if is_splat(array := start.elements.data.array) else array
            largest = np.asarray(np.abs(elements.astype(dtype_of(element))).max(initial=0))
            properties = {
                "sym_name": StringAttr(self.companions[name]),
                "sym_visibility": StringAttr("private"),
            }
            initial = array_attribute(largest, tensor_type([], element))
            Builder.after(self.globals[name]).op(
                "memref.global", properties={**properties, "type": type, "initial_value": initial}
            )
        return builder.pure(
            "memref.get_global", type=type, properties={"name": SymbolRefAttr(self.companions[name])}
        )


def _working_type(type: Attribute) -> Attribute:
    return f64 if bit_width(type) > 32 else f32


def _update(value: SSAValue) -> tuple[SSAValue, SSAValue] | None:
    """The old tensor and the new elements, if a tensor is made by overwriting a part of another."""
    op = value.owner
    if isinstance(op, tensor.InsertSliceOp):
        return op.dest, op.source
    if isinstance(op, ScatterOp) and list(op.body.block.ops)[-1].operands[0] is op.body.block.args[0]:
        return op.outputs[0], op.inputs[0]
    return None


def _largest(builder: Builder, value: SSAValue) -> SSAValue:
    """The largest magnitude in a tensor, or NaN if it holds one. A view is not made just for this."""
    while isinstance(value.owner, flow.ReshapeOp) or (
        (op := producer(value)) and is_view(Nest.of(op)) and len(op.inputs) == 1 and Nest.of(op).is_read(0)
    ):
        value = cast(Operation, value.owner).operands[0]
    sizes, type = sizes_of(builder, value), _working_type(value.type)
    term = Formula.read(Access(value, loop_indices(len(sizes)))).converted(type).apply("math.absf")
    largest = Tables(builder, sizes).folded(
        "arith.maximumf", Formula.constant(0, type), [], range(len(sizes)), term
    )
    return builder.pure("tensor.extract", largest.reads()[0].value, type=type)
