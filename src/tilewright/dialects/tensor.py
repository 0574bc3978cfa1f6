"""The `tensor` dialect."""

from typing import ClassVar

from xdsl.dialects import tensor
from xdsl.dialects.builtin import DenseArrayBase, IndexType, TensorType, UnitAttr
from xdsl.ir import Dialect
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsTerminator, Pure

from tilewright.dialects.syntax.codecs import Flag, Integer, Integers
from tilewright.dialects.syntax.define import Templated, amend, define
from tilewright.dialects.syntax.template import Template, element_of, same_as

SLICE = "[#offsets] [#sizes] [#strides]"
_INSERT_SLICE = Template(
    f"%source into %dest{SLICE} attributes : type(source) into type(dest)", result=same_as("dest")
)


@irdl_op_definition
class ParallelInsertSliceOp(Templated):
    """What one iteration of an `scf.forall` writes to a shared output."""

    name = "tensor.parallel_insert_slice"

    source = operand_def(TensorType)
    dest = operand_def(TensorType)
    offsets = var_operand_def(IndexType)
    sizes = var_operand_def(IndexType)
    strides = var_operand_def(IndexType)
    static_offsets = prop_def(DenseArrayBase)
    static_sizes = prop_def(DenseArrayBase)
    static_strides = prop_def(DenseArrayBase)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    SYNTAX: ClassVar = _INSERT_SLICE


@irdl_op_definition
class GenerateOp(Templated):
    name = "tensor.generate"

    dynamic_sizes = var_operand_def(IndexType)
    result = result_def(TensorType)
    body = region_def("single_block")

    SYNTAX: ClassVar = Template("| %dynamic_sizes| region(body) attributes : type(result)")


@irdl_op_definition
class GatherOp(Templated):
    name = "tensor.gather"

    source = operand_def(TensorType)
    indices = operand_def(TensorType)
    gather_dims = prop_def(DenseArrayBase)
    unique = opt_prop_def(UnitAttr)
    result = result_def(TensorType)

    traits = traits_def(Pure())
    SYNTAX: ClassVar = Template(
        "%source[%indices] gather_dims($gather_dims)| $unique| attributes : signature",
        gather_dims=Integers(),
        unique=Flag("unique"),
    )


@irdl_op_definition
class ScatterOp(Templated):
    name = "tensor.scatter"

    source = operand_def(TensorType)
    dest = operand_def(TensorType)
    indices = operand_def(TensorType)
    scatter_dims = prop_def(DenseArrayBase)
    unique = opt_prop_def(UnitAttr)
    result = result_def(TensorType)

    traits = traits_def(Pure())
    SYNTAX: ClassVar = Template(
        "%source into %dest[%indices] scatter_dims($scatter_dims)| $unique| attributes : signature",
        scatter_dims=Integers(),
        unique=Flag("unique"),
    )


_CAST = Template("%source attributes : type(source) to type(dest)")

Tensor = Dialect(
    "tensor",
    [
        GatherOp,
        GenerateOp,
        ParallelInsertSliceOp,
        ScatterOp,
        define("tensor.bitcast", _CAST, source=operand_def(), dest=result_def(), traits=traits_def(Pure())),
        define(
            "tensor.rank",
            Template("%tensor attributes : type(tensor)"),
            tensor=operand_def(),
            result=result_def(IndexType),
            traits=traits_def(Pure()),
        ),
        amend(tensor.CastOp, _CAST),
        amend(
            tensor.CollapseShapeOp, Template("%src $reassociation attributes : type(src) into type(result)")
        ),
        amend(tensor.ConcatOp, Template("dim($dim) %inputs attributes : signature", dim=Integer())),
        amend(tensor.DimOp, Template(" attributes %source, %index : type(source)")),
        amend(tensor.EmptyOp, Template("(%dynamic_sizes) attributes : type(tensor)")),
        amend(
            tensor.ExpandShapeOp,
            Template(
                "%src $reassociation output_shape [#dynamic_output_shape] attributes "
                ": type(src) into type(result)",
                dynamic_output_shape="static_output_shape",
            ),
        ),
        amend(
            tensor.ExtractOp,
            Template("%tensor[%indices] attributes : type(tensor)", result=element_of("tensor")),
        ),
        amend(tensor.ExtractSliceOp, Template(f"%source{SLICE} attributes : type(source) to type(result)")),
        amend(
            tensor.FromElementsOp,
            Template("| %elements| attributes : type(result)", elements=element_of("result")),
        ),
        amend(
            tensor.InsertOp,
            Template(
                "%scalar into %dest[%indices] attributes : type(dest)",
                scalar=element_of("dest"),
                result=same_as("dest"),
            ),
        ),
        amend(tensor.InsertSliceOp, _INSERT_SLICE),
        amend(
            tensor.PadOp,
            Template(
                "%source| $nofold| low[#low] high[#high] region(region) attributes "
                ": type(source) to type(result)",
                nofold=Flag("nofold"),
            ),
        ),
        amend(
            tensor.ReshapeOp,
            Template("%source(%shape) attributes : signature"),
            any_type=["source", "result"],
        ),
        amend(
            tensor.SplatOp,
            Template("%input|[%dynamicSizes]| attributes : type(result)", input=element_of("result")),
        ),
        amend(
            tensor.YieldOp,
            Template("%arguments attributes : type(arguments)"),
            traits=[IsTerminator(), Pure()],
        ),
    ],
)
