"""Turn the globals of `util` and `ml_program` into constants, or into `memref.global`s if they change.

Before:  util.global mutable @count = 0 : i32
         %n = util.global.load @count : i32
After:   memref.global "private" @count : memref<i32> = dense<0>
         %n = memref.load (memref.get_global @count)[]

An initializer that only computes immutable globals is copied to where they are used, so that it folds.
Any other runs once, at the start of the first call. Calls are inlined by now.
"""

from collections.abc import Sequence
from itertools import count
from typing import cast

from xdsl.dialects.builtin import (
    AnyFloat,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    i1,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilewright.dialects.array import ArrayElementsAttr
from tilewright.dialects.util import UninitializedAttr
from tilewright.frontend.checks.require import Requirements
from tilewright.frontend.rewriting import (
    apply,
    as_tensor,
    conform,
    constant,
    deliver,
    instantiate,
    load,
    splice,
    store,
)
from tilewright.frontend.signatures import public_functions
from tilewright.ir.builder import Builder, erase, replace
from tilewright.ir.constants import array_attribute, splat
from tilewright.ir.passes import Pass, error_at, walk
from tilewright.ir.types import (
    dtype_of,
    element_type,
    is_float,
    memref_type,
    shape_of,
    static_shape,
    tensor_type,
)

GLOBALS = ("util.global", "ml_program.global")
LOADS = ("util.global.load", "ml_program.global_load", "ml_program.global_load_const")
STORES = ("util.global.store", "ml_program.global_store")
INITIALIZER = "util.initializer"


class LowerGlobals(Pass):
    name = "lower-globals"

    def run(self, module: ModuleOp) -> None:
        if any(op.name in (*GLOBALS, INITIALIZER) for op in module.ops):
            _Globals(module).lower()


class _Globals:
    def __init__(self, module: ModuleOp):
        self.module = module
        self.definitions = {_name(op, "sym_name"): op for op in module.ops if op.name in GLOBALS}
        self.stores: dict[str, list[Operation]] = {name: [] for name in self.definitions}
        for op in walk(module):
            if op.name in STORES:
                self.stores[_name(op)].append(op)
        self.formulas: dict[str, Operation] = {}
        """The initializer of each global that is computed once from constants."""
        self.memrefs: dict[str, Attribute] = {}

    def lower(self) -> None:
        initializers = [op for op in self.module.ops if op.name == INITIALIZER]
        stateful = [op for op in initializers if not self._take_formulas(op)]
        if stateful:
            self._run_once(stateful)
        for function in [op for op in self.module.ops if isinstance(op, FuncOp) and op.body.first_block]:
            accesses = [op for op in walk(function) if op.name in (*LOADS, *STORES)]
            constants = _Constants(self, function.body.block)
            for name in dict.fromkeys(map(_name, accesses)):
                if self.is_constant(name):
                    constants.value(name)
            for op in accesses:
                if _name(op) in constants.values:
                    replace(
                        op, [conform(Builder.before(op), constants.values[_name(op)], op.results[0].type)]
                    )
                else:
                    apply(self._access, op)
        for op in (*initializers, *self.definitions.values()):
            erase(op)

    def is_constant(self, name: str) -> bool:
        return name in self.formulas or not self.stores[name]

    def _take_formulas(self, initializer: Operation) -> bool:
        """Whether all that an initializer does is to set, from constants, globals that nothing else sets."""
        ops = walk(initializer)
        stores = [op for op in ops if op.name in STORES]
        is_formula = (
            all(self.stores[_name(op)] == [op] and op.parent_op() is initializer for op in stores)
            and all(self.is_constant(_name(op)) for op in ops if op.name in LOADS)
            and not any(op.name in ("memref.get_global", "func.call") for op in ops)
        )
        if is_formula:
            self.formulas.update(dict.fromkeys(map(_name, stores), initializer))
        return is_formula

    def _run_once(self, initializers: Sequence[Operation]) -> None:
        taken = {_name(op, "sym_name") for op in self.module.ops if "sym_name" in op.properties}
        flag = next(name for number in count() if (name := f"initialized_{number}") not in taken)
        self._declare(flag, IntegerAttr(0, i1), initializers[0])

        def initialize(builder: Builder) -> Sequence[SSAValue]:
            for initializer in initializers:
                instantiate(builder, initializer.regions[0].block, [])
            store(builder, builder.constant(1, i1), self._memref(builder, flag), [])
            return []

        for function in public_functions(self.module):
            builder = Builder(function.body.block, function.body.block.first_op, function.location)
            builder.branch(load(builder, self._memref(builder, flag), []), lambda _: [], initialize)

    def _access(self, builder: Builder, op: Operation) -> Sequence[SSAValue]:
        name = _name(op)
        definition = self.definitions[name]
        if name not in self.memrefs:
            if static_shape(definition.properties["type"]) is None:
                raise error_at(definition, f"the global @{name} changes, so its sizes must be static")
            self._declare(name, _initial_value(definition), definition)
        memref, is_tensor = self._memref(builder, name), isinstance(definition.properties["type"], TensorType)
        if op.name in LOADS:
            return [as_tensor(builder, memref) if is_tensor else load(builder, memref, [])]
        if is_tensor:
            Requirements(builder, op).same_shape(op.operands[0], memref)
            return deliver(builder, op.operands[0], memref)
        store(builder, op.operands[0], memref, [])
        return []

    def _declare(self, name: str, value: Attribute, place: Operation) -> None:
        if isinstance(value, IntegerAttr | FloatAttr):
            value = array_attribute(
                splat(value.value.data, (), dtype_of(value.type)), tensor_type([], value.type)
            )
        assert isinstance(value, ArrayElementsAttr)
        self.memrefs[name] = type = memref_type(shape_of(value.type), element_type(value.type))
        properties = {"sym_name": StringAttr(name), "sym_visibility": StringAttr("private"), "type": type}
        Builder.before(place).op("memref.global", properties={**properties, "initial_value": value})

    def _memref(self, builder: Builder, name: str) -> SSAValue:
        return builder.pure(
            "memref.get_global", type=self.memrefs[name], properties={"name": SymbolRefAttr(name)}
        )


class _Constants:
    """The values of the globals that never change, made at the start of one function."""

    def __init__(self, globals: _Globals, block: Block):
        self.globals = globals
        self.builder = Builder(block, block.first_op)
        self.values: dict[str, SSAValue] = {}

    def value(self, name: str) -> SSAValue:
        if name not in self.values:
            definition = self.globals.definitions[name]
            self.builder.location = definition.location
            if name in self.globals.formulas:
                self._compute(self.globals.formulas[name])
            else:
                self.values[name] = constant(self.builder, _initial_value(definition))
        return self.values[name]

    def _compute(self, initializer: Operation) -> None:
        copy = initializer.clone()
        ops = walk(copy)
        for op in ops:
            if op.name in LOADS:
                replace(op, [conform(self.builder, self.value(_name(op)), op.results[0].type)])
        for op in ops:
            if op.name in STORES:
                self.values[_name(op)] = op.operands[0]
                erase(op)
        splice(self.builder, copy.regions[0].block, [])


def _name(op: Operation, property: str = "global") -> str:
    symbol = op.properties[property]
    assert isinstance(symbol, SymbolRefAttr | StringAttr)
    return symbol.data if isinstance(symbol, StringAttr) else symbol.root_reference.data


def _initial_value(definition: Operation) -> Attribute:
    """A number or an array. Without one, a global starts as zeros."""
    type = definition.properties["type"]
    value = definition.properties.get("initial_value", definition.properties.get("value"))
    if isinstance(value, IntegerAttr | FloatAttr | ArrayElementsAttr):
        return value
    shape = static_shape(type)
    if not isinstance(value, UninitializedAttr | None) or shape is None:
        raise error_at(
            definition, f"the file does not hold the value of the global @{_name(definition, 'sym_name')}"
        )
    if isinstance(type, TensorType):
        return array_attribute(splat(0, shape, dtype_of(type)), type)
    return FloatAttr(0.0, cast(AnyFloat, type)) if is_float(type) else IntegerAttr(0, cast(IntegerType, type))
