"""The `tensor` dialect."""

from xdsl.dialects import tensor
from xdsl.traits import IsTerminator, Pure

from tilewright.dialects.syntax.codecs import Flag, Integer, Integers
from tilewright.dialects.syntax.define import PURE, amend, define
from tilewright.dialects.syntax.template import element_of, same_as

SLICE = "[#offsets] [#sizes] [#strides]"
_INSERT_SLICE = f"%source into %dest{SLICE} attributes : type(source) into type(dest)"
_CAST = "%source attributes : type(source) to type(dest)"

OPS = [
    define(
        "tensor.gather",
        "source:tensor indices:tensor $gather_dims:array $unique:unit? -> result:tensor",
        "%source[%indices] gather_dims($gather_dims)| $unique| attributes : signature",
        PURE,
        gather_dims=Integers(),
        unique=Flag("unique"),
    ),
    define(
        "tensor.scatter",
        "source:tensor dest:tensor indices:tensor $scatter_dims:array $unique:unit? -> result:tensor",
        "%source into %dest[%indices] scatter_dims($scatter_dims)| $unique| attributes : signature",
        PURE,
        scatter_dims=Integers(),
        unique=Flag("unique"),
    ),
    define(
        "tensor.generate",
        "dynamic_sizes:index* {body} -> result:tensor",
        "| %dynamic_sizes| region(body) attributes : type(result)",
    ),
    define(
        "tensor.parallel_insert_slice",
        "source:tensor dest:tensor offsets:index* sizes:index* strides:index* "
        "$static_offsets:array $static_sizes:array $static_strides:array",
        _INSERT_SLICE,
    ),
    define("tensor.bitcast", "source -> dest", _CAST, PURE),
    define("tensor.rank", "tensor -> result:index", "%tensor attributes : type(tensor)", PURE),
    amend(tensor.CastOp, _CAST),
    amend(tensor.CollapseShapeOp, "%src $reassociation attributes : type(src) into type(result)"),
    amend(tensor.ConcatOp, "dim($dim) %inputs attributes : signature", dim=Integer()),
    amend(tensor.DimOp, " attributes %source, %index : type(source)"),
    amend(tensor.EmptyOp, "(%dynamic_sizes) attributes : type(tensor)"),
    amend(
        tensor.ExpandShapeOp,
        "%src $reassociation output_shape [#dynamic_output_shape] attributes : type(src) into type(result)",
        dynamic_output_shape="static_output_shape",
    ),
    amend(tensor.ExtractOp, "%tensor[%indices] attributes : type(tensor)", result=element_of("tensor")),
    amend(tensor.ExtractSliceOp, f"%source{SLICE} attributes : type(source) to type(result)"),
    amend(tensor.FromElementsOp, "| %elements| attributes : type(result)", elements=element_of("result")),
    amend(
        tensor.InsertOp,
        "%scalar into %dest[%indices] attributes : type(dest)",
        scalar=element_of("dest"),
        result=same_as("dest"),
    ),
    amend(tensor.InsertSliceOp, _INSERT_SLICE, result=same_as("dest")),
    amend(
        tensor.PadOp,
        "%source| $nofold| low[#low] high[#high] region(region) attributes : type(source) to type(result)",
        nofold=Flag("nofold"),
    ),
    amend(tensor.ReshapeOp, "%source(%shape) attributes : signature", any_type=["source", "result"]),
    amend(tensor.SplatOp, "%input|[%dynamicSizes]| attributes : type(result)", input=element_of("result")),
    amend(tensor.YieldOp, "%arguments attributes : type(arguments)", traits=[IsTerminator(), Pure()]),
]
