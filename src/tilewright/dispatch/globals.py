"""Constant tensors, as `memref.global`s of the module."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute, SSAValue

from tilewright.ir.builder import Builder
from tilewright.ir.program import Symbols
from tilewright.ir.types import element_type, memref_type, shape_of


class Globals:
    def __init__(self, symbols: Symbols):
        self._symbols = symbols
        self._names: dict[Attribute, str] = {}

    def load(self, builder: Builder, constant: arith.ConstantOp) -> SSAValue:
        type = memref_type(shape_of(constant.result.type), element_type(constant.result.type))
        if constant.value not in self._names:
            name = self._names[constant.value] = self._symbols.fresh("constant")
            module = constant.get_toplevel_object()
            assert isinstance(module, ModuleOp)
            properties = {
                "sym_name": StringAttr(name),
                "sym_visibility": StringAttr("private"),
                "type": type,
                "initial_value": constant.value,
                "constant": UnitAttr(),
            }
            Builder(module.body.block, module.body.block.first_op, constant.location).op(
                "memref.global", [], [], properties
            )
        return builder.pure(
            "memref.get_global", type=type, properties={"name": SymbolRefAttr(self._names[constant.value])}
        )
