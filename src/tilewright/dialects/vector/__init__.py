"""The `vector` dialect, for vectors of a fixed size. `memory.py` has its loads and stores."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects import vector
from xdsl.dialects.arith import FastMathFlagsAttr
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DenseArrayBase, StringAttr, VectorType
from xdsl.ir import Attribute, Block
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure, RecursiveMemoryEffect

from tilewright.dialects import op_class
from tilewright.dialects.linalg.attributes import Keyword
from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.codecs import Body, Integers
from tilewright.dialects.syntax.define import PURE, TERMINATOR, YIELD, Deferred, Templated, amend, define
from tilewright.dialects.syntax.template import Parsed, Template, element_of, same_as
from tilewright.dialects.vector.memory import MEMORY_OPS, stated_vector

_KIND = Body(vector.CombiningKindAttr)
_ADD = vector.CombiningKindAttr(vector.CombiningKindFlag.ADD)


@irdl_attr_definition
class IteratorTypeAttr(Keyword):
    name = "vector.iterator_type"
    choices = ("parallel", "reduction")


def _pure(name: str, layout: str, text: str, **fields: Any) -> Deferred:
    return define(f"vector.{name}", layout, text, PURE, **fields)


def _shuffled_type(parsed: Parsed) -> None:
    source, mask = stated_vector(parsed, "v1"), parsed.named["mask"]
    assert isinstance(mask, DenseArrayBase)
    parsed.types["result"] = [VectorType(source.element_type, [len(mask), *source.get_shape()[1:]])]


def _outer_product_type(parsed: Parsed) -> None:
    lhs, (rhs,) = stated_vector(parsed, "lhs"), parsed.types["rhs"]
    shape = [*lhs.get_shape(), *(rhs.get_shape() if isinstance(rhs, VectorType) else ())]
    parsed.types["result"] = [VectorType(lhs.element_type, shape)]


def _each_element(parsed: Parsed) -> Sequence[Attribute]:
    source = stated_vector(parsed, "source")
    if source.element_count() > 1 << 16:
        parsed.parser.raise_error("too many elements to give each a value")
    return [source.element_type] * source.element_count()


@irdl_op_definition
class ContractOp(IRDLOperation):
    name = "vector.contract"

    lhs = operand_def(VectorType)
    rhs = operand_def(VectorType)
    acc = operand_def()
    indexing_maps = prop_def(ArrayAttr[AffineMapAttr])
    iterator_types = prop_def(ArrayAttr[IteratorTypeAttr])
    kind = prop_def(vector.CombiningKindAttr, default_value=_ADD)
    fastmath = opt_prop_def(FastMathFlagsAttr)
    result = result_def()

    traits = traits_def(Pure())
    REST: ClassVar = Template(
        "%lhs, %rhs, %acc attributes : type(lhs), type(rhs) into type(acc)", result=same_as("acc")
    )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        traits: Any = parser.parse_attribute()
        op = cls.REST.parse(parser, cls)
        for name, value in traits.data.items():
            (op.properties if name in cls.get_irdl_definition().properties else op.attributes)[name] = value
        words: Any = op.properties["iterator_types"]
        op.properties["iterator_types"] = ArrayAttr(IteratorTypeAttr(word.data) for word in words)
        return op

    def print(self, printer: Printer) -> None:
        words = ArrayAttr(StringAttr(kind.data) for kind in self.iterator_types)
        printer.print_op_attributes(
            {"indexing_maps": self.indexing_maps, "iterator_types": words, "kind": self.kind}
        )
        pieces.print_values(printer, self.operands, (" ", ""))
        pieces.print_attributes(printer, self, ["indexing_maps", "iterator_types", "kind"])
        with printer.delimited(" : ", " into "):
            printer.print_list(self.operand_types[:2], printer.print_attribute)
        printer.print_attribute(self.acc.type)


def _end_mask(parsed: Parsed) -> None:
    """The region may leave out its terminator, which yields the results of the masked op."""
    (region,) = parsed.regions
    if not region.blocks:
        region.add_block(Block())
    last = region.blocks[-1].last_op
    if last is None or last.name != "vector.yield":
        region.blocks[-1].add_op(op_class("vector.yield").create(operands=last.results if last else ()))


@irdl_op_definition
class _SplatOp(Templated):
    """MLIR had this op up to release 21. It is read as a `vector.broadcast`."""

    name = "vector.splat"

    source = operand_def()
    result = result_def(VectorType)

    SYNTAX: ClassVar = Template("%source attributes : type(result)", source=element_of("result"))

    @classmethod
    def create(cls, **parts: Any) -> Any:
        return op_class("vector.broadcast").create(**parts)


_TO = "%source attributes : type(source) to type(result)"
_FAST_MATH = Body(FastMathFlagsAttr)

_MASK_OPS = [
    define("vector.yield", "arguments*", YIELD, TERMINATOR + PURE),
    amend(vector.CreateMaskOp, "%mask_dim_sizes attributes : type(mask_vector)", traits=PURE),
    _pure(
        "constant_mask",
        "$mask_dim_sizes:array -> result",
        "$mask_dim_sizes attributes : type(result)",
        mask_dim_sizes=Integers(),
    ),
    define(
        "vector.mask",
        "mask:vector passthru? {body} -> res*",
        "%mask|, %passthru| region(body) attributes : type(mask)| -> type(res)|",
        [RecursiveMemoryEffect()],
        complete=_end_mask,
        passthru=same_as("res"),
    ),
]

_SHAPE_OPS = [
    amend(vector.BroadcastOp, "%source attributes : type(source) to type(vector)"),
    amend(vector.BitcastOp, _TO, traits=PURE),
    amend(
        vector.ExtractOp,
        "%vector[#dynamic_position] attributes : type(result) from type(vector)",
        any_type=["result"],
        dynamic_position="static_position",
    ),
    amend(
        vector.InsertOp,
        "%source, %dest [#dynamic_position] attributes : type(source) into type(dest)",
        any_type=["source"],
        dynamic_position="static_position",
        result=same_as("dest"),
    ),
    amend(
        vector.ShuffleOp,
        "%v1, %v2 $mask attributes : type(v1), type(v2)",
        any_type=["v1", "v2", "result"],
        required={"mask": None},
        complete=_shuffled_type,
        mask=Integers(),
    ),
    _pure(
        "extractelement",
        "vector position? -> result",
        "%vector[|%position : type(position)|] attributes : type(vector)",
        result=element_of("vector"),
    ),
    _pure(
        "insertelement",
        "source dest position? -> result",
        "%source, %dest[|%position : type(position)|] attributes : type(dest)",
        source=element_of("dest"),
        result=same_as("dest"),
    ),
    _pure("extract_strided_slice", "source $offsets:list $sizes:list $strides:list -> result", _TO),
    _pure(
        "insert_strided_slice",
        "source dest $offsets:list $strides:list -> result",
        "%source, %dest attributes : type(source) into type(dest)",
        result=same_as("dest"),
    ),
    _pure("shape_cast", "source -> result", _TO),
    _pure(
        "transpose",
        "vector $permutation:array -> result",
        "%vector, $permutation attributes : type(vector) to type(result)",
        permutation=Integers(),
    ),
    _pure("step", "-> result", " attributes : type(result)"),
    _pure(
        "from_elements",
        "elements* -> result",
        "%elements attributes : type(result)",
        elements=element_of("result"),
    ),
    _pure("to_elements", "source -> result*", "%source attributes : type(source)", result=_each_element),
    _pure(
        "interleave",
        "lhs rhs -> result",
        "%lhs, %rhs attributes : type(lhs) -> type(result)",
        rhs=same_as("lhs"),
    ),
    _pure(
        "deinterleave",
        "source -> result odd",
        "%source attributes : type(source) -> type(result)",
        odd=same_as("result"),
    ),
]

_ARITHMETIC_OPS = [
    amend(
        vector.FMAOp,
        "%lhs, %rhs, %acc attributes : type(lhs)",
        rhs=same_as("lhs"),
        acc=same_as("lhs"),
        res=same_as("lhs"),
    ),
    amend(
        vector.ReductionOp,
        "$kind, %vector|, %acc|| fastmath$fastmath| attributes : type(vector) into type(dest)",
        traits=PURE,
        kind=_KIND,
        acc=same_as("dest"),
        fastmath=_FAST_MATH,
    ),
    _pure(
        "multi_reduction",
        "source acc $kind $reduction_dims:array $fastmath? -> result",
        "$kind, %source, %acc| fastmath$fastmath| attributes $reduction_dims : type(source) to type(result)",
        kind=_KIND,
        fastmath=_FAST_MATH,
        reduction_dims=Integers(),
        acc=same_as("result"),
    ),
    _pure(
        "outerproduct",
        "lhs rhs acc? $kind -> result",
        "%lhs, %rhs|, %acc| attributes : type(lhs), type(rhs)",
        defaults={"kind": _ADD},
        complete=_outer_product_type,
        kind=_KIND,
        acc=same_as("result"),
    ),
    _pure(
        "scan",
        "source initial_value $kind $reduction_dim:number $inclusive:number -> result accumulated_value",
        "$kind, %source, %initial_value attributes : type(source), type(initial_value)",
        kind=_KIND,
        result=same_as("source"),
        accumulated_value=same_as("initial_value"),
    ),
]

OPS = [ContractOp, _SplatOp, *MEMORY_OPS, *_MASK_OPS, *_SHAPE_OPS, *_ARITHMETIC_OPS]
ATTRIBUTES = [vector.CombiningKindAttr, IteratorTypeAttr]
