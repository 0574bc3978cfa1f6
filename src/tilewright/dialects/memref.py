"""The `memref` dialect."""

from typing import Any, Self

from xdsl.dialects import memref
from xdsl.dialects.builtin import AffineMapAttr, MemRefType, StringAttr, TensorType, UnitAttr, i1, i32
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoMemoryEffect

from tilewright.dialects.arith import ATOMIC_KINDS
from tilewright.dialects.array import ArrayElementsAttr, parse_elements
from tilewright.dialects.syntax import pieces
from tilewright.dialects.syntax.affine import map_text
from tilewright.dialects.syntax.codecs import Codec, Integer, Keyword
from tilewright.dialects.syntax.define import TERMINATOR, amend, amended, define
from tilewright.dialects.syntax.template import RESULTS, Template, bodies, element_of, same_as
from tilewright.dialects.tensor import SLICE


@amended(optional=["initial_value"], required={"sym_visibility": StringAttr("public")})
class GlobalOp(memref.GlobalOp):
    """`initial_value` is an array of a tensor type, a unit if `uninitialized`, or else absent."""

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        named: dict[str, Attribute] = {}
        if (visibility := parser.parse_optional_str_literal()) is not None:
            named["sym_visibility"] = StringAttr(visibility)
        if parser.parse_optional_keyword("constant"):
            named["constant"] = UnitAttr()
        named["sym_name"] = parser.parse_symbol_name()
        parser.parse_punctuation(":")
        named["type"] = type = parser.parse_type()
        if not isinstance(type, MemRefType):
            parser.raise_error(f"a memref.global holds a memref, not {type}")
        if parser.parse_optional_punctuation("="):
            named["initial_value"] = (
                UnitAttr()
                if parser.parse_optional_keyword("uninitialized")
                else parse_elements(parser, TensorType(type.element_type, type.shape))
            )
        return pieces.assemble(cls, [], [], pieces.parse_attributes(parser) | named)

    def print(self, printer: Printer) -> None:
        if self.sym_visibility.data != "public":
            printer.print_string(f' "{self.sym_visibility.data}"')
        printer.print_string(" constant " if self.constant is not None else " ")
        printer.print_symbol_name(self.sym_name)
        printer.print_string(" : ")
        printer.print_attribute(self.type)
        value = self.properties.get("initial_value")
        if isinstance(value, ArrayElementsAttr):
            printer.print_string(" = ")
            value.print_without_type(printer)
        elif value is not None:
            printer.print_string(" = uninitialized")
        pieces.print_attributes(
            printer, self, ("sym_visibility", "constant", "sym_name", "type", "initial_value")
        )


class _BareMap(Codec):
    def parse(self, parser: Parser) -> Attribute:
        return AffineMapAttr(parser.parse_affine_map())

    def print(self, printer: Printer, attribute: AffineMapAttr) -> None:
        printer.print_string(map_text(attribute.data))


PREFETCH_HINTS: dict[str, Any] = {
    "isWrite": Keyword(("read", "write"), i1),
    "localityHint": Integer(i32),
    "isDataCache": Keyword(("instr", "data"), i1),
}

_ALLOCATION = Template("(%dynamic_sizes)|[%symbol_operands]| attributes : type(memref)")
_CAST = Template("%source attributes : type(source) to type(dest)")

OPS = [
    amend(
        memref.AllocaScopeOp,
        "@types@body attributes",
        types=RESULTS,
        body=bodies("memref.alloca_scope.return"),
    ),
    amend(memref.AllocaScopeReturnOp, " attributes| %ops : type(ops)|"),
    GlobalOp,
    amend(memref.AllocOp, _ALLOCATION),
    amend(memref.AllocaOp, _ALLOCATION),
    amend(
        memref.AssumeAlignmentOp,
        "%memref, $alignment attributes : type(memref)",
        alignment=Integer(i32),
        result=same_as("memref"),
    ),
    amend(
        memref.AtomicRMWOp,
        "$kind %value, %memref[%indices] attributes : (type(value), type(memref)) -> type(result)",
        kind=Keyword(ATOMIC_KINDS),
    ),
    amend(memref.CastOp, _CAST),
    amend(memref.CollapseShapeOp, "%src $reassociation attributes : type(src) into type(result)"),
    amend(
        memref.CopyOp,
        "%source, %destination attributes : type(source) to type(destination)",
        any_type=["source", "destination"],
    ),
    amend(memref.DeallocOp, "%memref attributes : type(memref)"),
    amend(memref.DimOp, " attributes %source, %index : type(source)"),
    amend(
        memref.ExpandShapeOp,
        "%src $reassociation output_shape [#output_shape] attributes : type(src) into type(result)",
    ),
    amend(
        memref.ExtractAlignedPointerAsIndexOp, "%source : type(source) -> type(aligned_pointer) attributes"
    ),
    amend(
        memref.ExtractStridedMetaDataOp,
        "%source : type(source) -> type(base_buffer), type(offset)|, type(sizes)| attributes",
        printed="%source : type(source) -> type(results) attributes",
    ),
    amend(memref.GetGlobalOp, "$name : type(memref) attributes"),
    amend(
        memref.LoadOp,
        "%memref[%indices] attributes : type(memref)",
        res=element_of("memref"),
        optional=["alignment", "invariant"],
    ),
    amend(memref.MemorySpaceCastOp, _CAST),
    amend(memref.RankOp, "%source attributes : type(source)", any_type=["source"]),
    amend(
        memref.ReinterpretCastOp,
        "%source to offset: [#offsets], sizes: [#sizes], strides: [#strides] attributes "
        ": type(source) to type(result)",
        any_type=["source"],
    ),
    amend(
        memref.StoreOp,
        "%value, %memref[%indices] attributes : type(memref)",
        value=element_of("memref"),
        optional=["alignment"],
    ),
    amend(memref.SubviewOp, f"%source{SLICE} attributes : type(source) to type(result)"),
    amend(memref.ViewOp, "%source[%byte_shift][%sizes] attributes : type(source) to type(result)"),
    define(
        "memref.distinct_objects",
        "memrefs:memref* -> res:memref*",
        "%memrefs attributes : type(memrefs)",
        res=same_as("memrefs"),
    ),
    define(
        "memref.generic_atomic_rmw",
        "memref:memref indices:index* {body} -> result",
        "%memref[%indices] : type(memref) region(body) attributes",
        result=element_of("memref"),
    ),
    define("memref.atomic_yield", "value", "%value attributes : type(value)", TERMINATOR),
    define(
        "memref.prefetch",
        "memref:memref indices:index* $isWrite $localityHint $isDataCache",
        "%memref[%indices], $isWrite, locality<$localityHint>, $isDataCache attributes : type(memref)",
        **PREFETCH_HINTS,
    ),
    define(
        "memref.realloc",
        "source:memref size:index? $alignment? -> result:memref",
        "%source|(%size)| attributes : type(source) to type(result)",
    ),
    define("memref.reshape", "source shape:memref -> result", "%source(%shape) attributes : signature"),
    define(
        "memref.transpose",
        "source:memref $permutation:map -> result:memref",
        "%source $permutation attributes : type(source) to type(result)",
        [NoMemoryEffect()],
        permutation=_BareMap(),
    ),
]
