"""The `vector` dialect, for vectors of a fixed size. `memory.py` has its loads and stores."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects import vector
from xdsl.dialects.arith import FastMathFlagsAttr
from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    IntegerAttr,
    StringAttr,
    VectorType,
)
from xdsl.ir import Attribute, Block, Dialect
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure, RecursiveMemoryEffect

from tilewright.dialects.linalg.attributes import Keyword
from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.codecs import Body, Integers
from tilewright.dialects.syntax.define import Templated, amend, define, yield_syntax
from tilewright.dialects.syntax.template import Parsed, Template, element_of, same_as
from tilewright.dialects.vector.memory import MEMORY_OPS, stated_vector

_KIND = Body(vector.CombiningKindAttr)
_ADD = vector.CombiningKindAttr(vector.CombiningKindFlag.ADD)


@irdl_attr_definition
class IteratorTypeAttr(Keyword):
    name = "vector.iterator_type"
    choices = ("parallel", "reduction")


def _pure(name: str, operands: str, syntax: Template, **fields: Any) -> type[IRDLOperation]:
    """An op on values alone. It has one result unless `fields` has others."""
    leading = {operand: operand_def() for operand in operands.split()}
    fields = {"result": result_def(), **fields}
    return define(f"vector.{name}", syntax, **leading, **fields, traits=traits_def(Pure()))


class _ShuffleSyntax(Template):
    def complete(self, parsed: Parsed) -> None:
        source, mask = stated_vector(parsed, "v1"), parsed.named["mask"]
        assert isinstance(mask, DenseArrayBase)
        parsed.types["result"] = [VectorType(source.element_type, [len(mask), *source.get_shape()[1:]])]


class _OuterProductSyntax(Template):
    def complete(self, parsed: Parsed) -> None:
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


YieldOp = define(
    "vector.yield",
    yield_syntax("arguments"),
    arguments=var_operand_def(),
    traits=traits_def(IsTerminator(), Pure()),
)


class _MaskSyntax(Template):
    def complete(self, parsed: Parsed) -> None:
        """The region may leave out its terminator, which yields the results of the masked op."""
        (region,) = parsed.regions
        if not region.blocks:
            region.add_block(Block())
        last = region.blocks[-1].last_op
        if last is None or not isinstance(last, YieldOp):
            region.blocks[-1].add_op(YieldOp.create(operands=last.results if last else ()))


class _SplatOp(Templated):
    """Of MLIR up to 21. It is read as a `vector.broadcast`."""

    name = "vector.splat"

    source = operand_def()
    result = result_def(VectorType)

    SYNTAX: ClassVar = Template("%source attributes : type(result)", source=element_of("result"))

    @classmethod
    def create(cls, **parts: Any) -> Any:
        return BroadcastOp.create(**parts)


BroadcastOp = amend(vector.BroadcastOp, Template("%source attributes : type(source) to type(vector)"))
_TO = Template("%source attributes : type(source) to type(result)")
_MASK_OPS = [
    YieldOp,
    amend(vector.CreateMaskOp, Template("%mask_dim_sizes attributes : type(mask_vector)"), traits=[Pure()]),
    _pure(
        "constant_mask",
        "",
        Template("$mask_dim_sizes attributes : type(result)", mask_dim_sizes=Integers()),
        mask_dim_sizes=prop_def(DenseArrayBase),
    ),
    define(
        "vector.mask",
        _MaskSyntax(
            "%mask|, %passthru| region(body) attributes : type(mask)| -> type(res)|", passthru=same_as("res")
        ),
        mask=operand_def(VectorType),
        passthru=opt_operand_def(),
        res=var_result_def(),
        body=region_def("single_block"),
        traits=traits_def(RecursiveMemoryEffect()),
    ),
]

_SHAPE_OPS: list[type[IRDLOperation]] = [
    BroadcastOp,
    irdl_op_definition(_SplatOp),
    amend(vector.BitcastOp, _TO, traits=[Pure()]),
    amend(
        vector.ExtractOp,
        Template(
            "%vector[#dynamic_position] attributes : type(result) from type(vector)",
            dynamic_position="static_position",
        ),
        any_type=["result"],
    ),
    amend(
        vector.InsertOp,
        Template(
            "%source, %dest [#dynamic_position] attributes : type(source) into type(dest)",
            dynamic_position="static_position",
            result=same_as("dest"),
        ),
        any_type=["source"],
    ),
    amend(
        vector.ShuffleOp,
        _ShuffleSyntax("%v1, %v2 $mask attributes : type(v1), type(v2)", mask=Integers()),
        any_type=["v1", "v2", "result"],
        required={"mask": None},
    ),
    _pure(
        "extractelement",
        "vector",
        Template(
            "%vector[|%position : type(position)|] attributes : type(vector)", result=element_of("vector")
        ),
        position=opt_operand_def(),
    ),
    _pure(
        "insertelement",
        "source dest",
        Template(
            "%source, %dest[|%position : type(position)|] attributes : type(dest)",
            source=element_of("dest"),
            result=same_as("dest"),
        ),
        position=opt_operand_def(),
    ),
    _pure(
        "extract_strided_slice",
        "source",
        _TO,
        **{name: prop_def(ArrayAttr[IntegerAttr]) for name in ("offsets", "sizes", "strides")},
    ),
    _pure(
        "insert_strided_slice",
        "source dest",
        Template("%source, %dest attributes : type(source) into type(dest)", result=same_as("dest")),
        **{name: prop_def(ArrayAttr[IntegerAttr]) for name in ("offsets", "strides")},
    ),
    _pure("shape_cast", "source", _TO),
    _pure(
        "transpose",
        "vector",
        Template("%vector, $permutation attributes : type(vector) to type(result)", permutation=Integers()),
        permutation=prop_def(DenseArrayBase),
    ),
    _pure("step", "", Template(" attributes : type(result)")),
    _pure(
        "from_elements",
        "",
        Template("%elements attributes : type(result)", elements=element_of("result")),
        elements=var_operand_def(),
    ),
    _pure(
        "to_elements",
        "source",
        Template("%source attributes : type(source)", result=_each_element),
        result=var_result_def(),
    ),
    _pure(
        "interleave",
        "lhs rhs",
        Template("%lhs, %rhs attributes : type(lhs) -> type(result)", rhs=same_as("lhs")),
    ),
    _pure(
        "deinterleave",
        "source",
        Template("%source attributes : type(source) -> type(result)", odd=same_as("result")),
        odd=result_def(),
    ),
]

_ARITHMETIC_OPS: list[type[IRDLOperation]] = [
    ContractOp,
    amend(
        vector.FMAOp,
        Template(
            "%lhs, %rhs, %acc attributes : type(lhs)", **dict.fromkeys(("rhs", "acc", "res"), same_as("lhs"))
        ),
    ),
    amend(
        vector.ReductionOp,
        Template(
            "$kind, %vector|, %acc|| fastmath$fastmath| attributes : type(vector) into type(dest)",
            kind=_KIND,
            acc=same_as("dest"),
            fastmath=Body(FastMathFlagsAttr),
        ),
        traits=[Pure()],
    ),
    _pure(
        "multi_reduction",
        "source acc",
        Template(
            "$kind, %source, %acc| fastmath$fastmath| attributes $reduction_dims "
            ": type(source) to type(result)",
            kind=_KIND,
            fastmath=Body(FastMathFlagsAttr),
            reduction_dims=Integers(),
            acc=same_as("result"),
        ),
        kind=prop_def(vector.CombiningKindAttr),
        reduction_dims=prop_def(DenseArrayBase),
        fastmath=opt_prop_def(FastMathFlagsAttr),
    ),
    _pure(
        "outerproduct",
        "lhs rhs",
        _OuterProductSyntax("%lhs, %rhs|, %acc| attributes : type(lhs), type(rhs)", acc=same_as("result")),
        acc=opt_operand_def(),
        kind=prop_def(vector.CombiningKindAttr, default_value=_ADD),
    ),
    _pure(
        "scan",
        "source initial_value",
        Template(
            "$kind, %source, %initial_value attributes : type(source), type(initial_value)",
            kind=_KIND,
            result=same_as("source"),
            accumulated_value=same_as("initial_value"),
        ),
        accumulated_value=result_def(),
        kind=prop_def(vector.CombiningKindAttr),
        reduction_dim=prop_def(IntegerAttr),
        inclusive=prop_def(IntegerAttr),
    ),
]

Vector = Dialect(
    "vector",
    [*MEMORY_OPS, *_MASK_OPS, *_SHAPE_OPS, *_ARITHMETIC_OPS],
    [vector.CombiningKindAttr, IteratorTypeAttr],
)
