"""How the host program calls a dispatch, and how the dispatch receives its operands."""

from xdsl.dialects.builtin import IndexType, IntegerAttr, MemRefType, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Dialect
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure


@irdl_op_definition
class ExportOp(IRDLOperation):
    """Marks the function `function` as a dispatch. It takes no arguments and returns nothing."""

    name = "hal.executable.export"

    function = prop_def(SymbolRefAttr)
    binding_count = prop_def(IntegerAttr)
    constant_count = prop_def(IntegerAttr)


@irdl_op_definition
class DispatchOp(IRDLOperation):
    """Runs a dispatch to its end. A binding is a contiguous buffer, a push constant any scalar."""

    name = "hal.dispatch"

    function = prop_def(SymbolRefAttr)
    bindings = var_operand_def(MemRefType)
    constants = var_operand_def()

    irdl_options = (AttrSizedOperandSegments(as_property=True),)


@irdl_op_definition
class ConstantLoadOp(IRDLOperation):
    name = "hal.interface.constant.load"

    ordinal = prop_def(IntegerAttr)
    result = result_def()

    traits = traits_def(Pure())


@irdl_op_definition
class SubspanOp(IRDLOperation):
    """The part of a binding that starts `byte_offset` bytes in, as a dispatch tensor or a memref."""

    name = "hal.interface.binding.subspan"

    byte_offset = opt_operand_def(IndexType)
    dynamic_sizes = var_operand_def(IndexType)
    binding = prop_def(IntegerAttr)
    alignment = opt_prop_def(IntegerAttr)
    read_only = opt_prop_def(UnitAttr)
    descriptor_type = opt_prop_def(StringAttr)
    result = result_def()

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(Pure())


Hal = Dialect("hal", [ExportOp, DispatchOp, ConstantLoadOp, SubspanOp], [])
