"""The `index` dialect. An index has 64 bits here, so each op is one of `arith`, and is read as that."""

from xdsl.dialects.builtin import IntegerAttr, i1, i64
from xdsl.ir import Attribute, Data, Operation, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects import op_class
from tilewright.dialects.arith import INTEGER_PREDICATES
from tilewright.dialects.syntax.codecs import Body, Codec, Integer
from tilewright.dialects.syntax.define import define
from tilewright.dialects.syntax.pieces import INDEX
from tilewright.dialects.syntax.template import always

_BINARY = (
    "add sub mul divs divu ceildivs ceildivu floordivs rems remu maxs maxu mins minu shl shrs shru and or xor"
)
_ARITH_NAMES = {
    **{name: f"{name}i" for name in (*_BINARY.split(), "cmp")},
    **dict.fromkeys(("constant", "bool.constant", "sizeof"), "constant"),
    "casts": "index_cast",
    "castu": "index_castui",
}


@irdl_attr_definition
class PredicateAttr(Data[str], SpacedOpaqueSyntaxAttribute):
    name = "index.cmp_predicate"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return parser.parse_keyword_in(INTEGER_PREDICATES)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.data)


class _Boolean(Codec):
    def parse(self, parser: Parser) -> Attribute:
        return IntegerAttr(parser.parse_boolean(), i1)


def as_arith(op: Operation) -> Operation:
    """Uses up an op of this dialect, whose results have no uses yet."""
    if (name := _ARITH_NAMES.get(op.name.removeprefix("index."))) is None:
        return op
    try:
        op.verify_()
    except VerifyException as problem:
        raise ValueError(" ".join(str(problem).split())) from None
    properties = dict(op.properties)
    if isinstance(predicate := properties.pop("pred", None), PredicateAttr):
        properties["predicate"] = IntegerAttr(INTEGER_PREDICATES.index(predicate.data), i64)
    if op.name == "index.sizeof":
        properties["value"] = IntegerAttr(64, INDEX)
    new = op_class(f"arith.{name}").create(
        operands=op.operands, result_types=op.result_types, properties=properties, attributes=op.attributes
    )
    op.erase()
    return new


_PAIR, _CAST = "lhs:index rhs:index", "%input attributes : type(input) to type(result)"

OPS = [
    *(
        define(f"index.{name}", f"{_PAIR} -> result:index", "%lhs, %rhs attributes")
        for name in _BINARY.split()
    ),
    *(define(f"index.{name}", "input -> result", _CAST) for name in ("casts", "castu")),
    define(
        "index.cmp",
        f"{_PAIR} $pred -> result:i1",
        "$pred(%lhs, %rhs) attributes",
        pred=Body(PredicateAttr),
        result=always(i1),
    ),
    define("index.constant", "$value:number -> result:index", " attributes $value", value=Integer(INDEX)),
    define(
        "index.bool.constant",
        "$value:number -> result:i1",
        " attributes $value",
        value=_Boolean(),
        result=always(i1),
    ),
    define("index.sizeof", "-> result:index", " attributes"),
]
ATTRIBUTES = [PredicateAttr]
