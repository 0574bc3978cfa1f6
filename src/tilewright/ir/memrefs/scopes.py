"""What passes that replace or retype many ops share: a walk with builders, and the clean-up after it."""

from collections.abc import Callable, Iterable, Iterator

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, UnregisteredOp
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import IsolatedFromAbove, is_side_effect_free

from tilewright.ir.builder import Builder, erase
from tilewright.ir.memrefs.descriptors import METADATA, VIEWS


def scoped_ops(parent: Operation, outer: Builder | None = None) -> Iterator[tuple[Builder, Operation]]:
    """Each op under `parent`, with a builder before it that reuses what was made for dominating ops.

    The caller may replace the op it is given. Ops that it makes are not visited.
    """
    for region in parent.regions:
        for block in region.blocks:
            is_isolated = outer is None or parent.has_trait(IsolatedFromAbove, value_if_unregistered=True)
            builder = Builder(block) if outer is None or is_isolated else outer.inside(block)
            for op in list(block.ops):
                builder.next_op, builder.location = op, op.location
                yield builder, op
                if op.regions and op.parent is not None:
                    yield from scoped_ops(op, builder)


def name_of(op: Operation) -> str:
    """Returns the name that the program gives an op, even one of an unknown dialect."""
    return op.op_name.data if isinstance(op, UnregisteredOp) else op.name


def defined_by(op: Operation) -> list[SSAValue]:
    """The results, and then the arguments of the op's blocks."""
    return [*op.results, *(value for region in op.regions for block in region.blocks for value in block.args)]


def retype(op: Operation, convert: Callable[[Attribute], Attribute]) -> None:
    """Converts the types of what `op` defines, and its signature if it is a function."""
    for value in defined_by(op):
        if (type := convert(value.type)) != value.type:
            Rewriter.replace_value_with_new_type(value, type)
    if isinstance(op, func.FuncOp):
        inputs, outputs = op.function_type.inputs, op.function_type.outputs
        op.function_type = FunctionType.from_lists([*map(convert, inputs)], [*map(convert, outputs)])


def erase_unused(values: Iterable[SSAValue]) -> None:
    """Erases the pure ops that define these values if nothing uses them, and then those that fed them."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if not isinstance(value, OpResult) or (op := value.op).parent is None or op.regions:
            continue
        if all(result.first_use is None for result in op.results) and (
            op.name in VIEWS or op.name in (METADATA, "vmvx.get_buffer_descriptor") or is_side_effect_free(op)
        ):
            pending += op.operands
            erase(op)
